import { Field, Form } from "../components/Forms";
import { ErrorMessage } from "../components/States";
import { useTitle } from "../session";
import { useLocalStorage } from "../localStorage";
import type { HandrailError } from "@handrail/client";

export function SignIn({ error }: { error: Error | null }) {
  const [, setKey] = useLocalStorage("key");
  // For a key that was disabled by a restore from backup, the gateway's message is more helpful.
  const failure = error as HandrailError | null;
  const wrong = failure?.status === 401 && failure.reason !== "key_disabled";
  useTitle("Sign in");
  return (
    <main className="gate">
      <Form className="card stack" onValues={({ key = "" }) => setKey(key.trim())}>
        <h1 className="brand">
          <img src="icon.svg" alt="" /> Handrail
        </h1>
        <Field label="Gateway key">
          <input name="key" type="password" pattern="[ -~]+" required autoFocus />
        </Field>
        <ErrorMessage
          error={wrong ? { message: "That key is wrong, revoked or expired." } : error}
        />
        <button className="primary">Sign in</button>
        <p className="dim">
          <code>handrail up</code> says where its key is. An admin can make you one with{" "}
          <code>handrail keys create</code>. This browser remembers it until you sign out.
        </p>
      </Form>
    </main>
  );
}
