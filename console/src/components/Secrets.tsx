import { useQuery } from "@tanstack/react-query";
import { useSession, useSharedMutation } from "../session";
import { ActionButton } from "./ActionButton";
import { useConfirm } from "./Confirmation";
import { Field, Form } from "./Forms";
import { SecretInput } from "./SecretInput";
import { QueryResult, ErrorMessage } from "./States";

const SECRET_NAME = "[A-Za-z][A-Za-z0-9_]*";

/** Lists and edits the secrets of one conversation. */
export function Secrets({ id, names }: { id: string; names: string[] }) {
  const { client, mayOperate } = useSession();
  return (
    <SecretList
      names={names}
      editable={mayOperate}
      exists={async (name) => names.includes(name)}
      remove={(name) => client.post(id, "secret", { name })}
      set={(name, value) =>
        client.api.PUT("/api/v1/conversations/{id}/secrets/{name}", {
          params: { path: { id, name } },
          body: { value },
        })
      }
    />
  );
}

export function useSavedSecrets() {
  const { client } = useSession();
  return useQuery({
    queryKey: ["secrets"],
    queryFn: async () => (await client.api.GET("/api/v1/secrets")).data!.map(({ name }) => name),
  });
}

/** Lists and edits the saved secrets, which any new conversation can be given. */
export function SavedSecrets() {
  const { client, site } = useSession();
  const query = useSavedSecrets();
  const route = "/api/v1/secrets/{name}";
  const secretParams = (name: string) => ({ params: { path: { name } } });
  const reread = () => query.refetch();
  return (
    <QueryResult query={query}>
      {(names) => (
        <SecretList
          names={names}
          editable={site.role === "admin"}
          exists={async (name) =>
            (await query.refetch({ throwOnError: true })).data!.includes(name)
          }
          remove={(name) => client.api.DELETE(route, secretParams(name)).then(reread)}
          set={(name, value) =>
            client.api.PUT(route, { ...secretParams(name), body: { value } }).then(reread)
          }
        />
      )}
    </QueryResult>
  );
}

function SecretList(props: {
  names: string[];
  editable: boolean;
  exists: (name: string) => Promise<boolean>;
  set: (name: string, value: string) => Promise<unknown>;
  remove: (name: string) => Promise<unknown>;
}) {
  const mutation = useSharedMutation();
  const confirm = useConfirm();
  const detail = "Its present value cannot be shown or brought back.";
  const withdraw = async (name: string) => {
    const question = { title: `Withdraw ${name}?`, detail, answers: { yes: "Withdraw it" } };
    if (await confirm(question)) await props.remove(name);
  };
  const set = async (name: string, value: string, form: HTMLFormElement) => {
    const question = { title: `Replace ${name}?`, detail, answers: { yes: "Replace it" } };
    if ((await props.exists(name)) && !(await confirm(question))) return;
    await props.set(name, value);
    form.reset();
  };
  return (
    <div className="stack">
      {props.names.map((name) => (
        <div className="row spread" key={name}>
          <code>{name}</code>
          {props.editable && (
            <ActionButton
              className="quiet"
              disabled={mutation.isPending}
              onClick={() => mutation.mutate(() => withdraw(name))}
            >
              Withdraw
            </ActionButton>
          )}
        </div>
      ))}
      {!props.names.length && (
        <p className="dim">Commands can use one, and the model cannot see it.</p>
      )}
      {props.editable && (
        <Form
          className="fields"
          onValues={({ name = "", value = "" }, form) =>
            mutation.mutate(() => set(name, value, form))
          }
        >
          <Field label="Secret's name">
            <input name="name" pattern={SECRET_NAME} placeholder="NPM_TOKEN" required />
          </Field>
          <Field label="Value">
            <SecretInput name="value" required />
          </Field>
          <ActionButton disabled={mutation.isPending}>Set</ActionButton>
        </Form>
      )}
      <ErrorMessage error={mutation.error} />
    </div>
  );
}
