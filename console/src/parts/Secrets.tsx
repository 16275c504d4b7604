import { useAct, useSession } from "../session";
import { Field, Form } from "./Forms";
import { Problem } from "./States";

const SECRET_NAME = "[A-Za-z][A-Za-z0-9_]*";

export function Secrets({ id, names }: { id: string; names: string[] }) {
  const { client, mayOperate } = useSession();
  const withdraw = useAct((name: string) => client.post(id, "secret", { name }));
  const give = useAct(({ name, value }: { name: string; value: string }) =>
    client.api.PUT("/api/v1/conversations/{id}/secrets/{name}", {
      params: { path: { id, name } },
      body: { value },
    }),
  );
  return (
    <div className="stack">
      {names.map((name) => (
        <div className="row spread" key={name}>
          <code>{name}</code>
          {mayOperate && (
            <button className="quiet" onClick={() => withdraw.mutate(name)}>
              Withdraw
            </button>
          )}
        </div>
      ))}
      {!names.length && <p className="dim">Commands can use one, and the model cannot see it.</p>}
      {mayOperate && (
        <Form
          className="fields"
          onValues={({ name = "", value = "" }, form) =>
            give.mutate({ name, value }, { onSuccess: () => form.reset() })
          }
        >
          <Field label="Secret's name">
            <input name="name" pattern={SECRET_NAME} placeholder="NPM_TOKEN" required />
          </Field>
          <Field label="Value">
            <input name="value" type="password" autoComplete="off" required />
          </Field>
          <button disabled={give.isPending}>Set</button>
        </Form>
      )}
      <Problem error={give.error ?? withdraw.error} />
    </div>
  );
}
