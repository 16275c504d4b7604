import { useQuery } from "@tanstack/react-query";
import { useSession, useWork } from "../session";
import { Field, Form } from "./Forms";
import { Loaded, Problem } from "./States";

const SECRET_NAME = "[A-Za-z][A-Za-z0-9_]*";

/** Those of one conversation. */
export function Secrets({ id, names }: { id: string; names: string[] }) {
  const { client, mayOperate } = useSession();
  return (
    <List
      names={names}
      editable={mayOperate}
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

/** Those that any new task can be given. */
export function SavedSecrets() {
  const { client, site } = useSession();
  const query = useSavedSecrets();
  const route = "/api/v1/secrets/{name}";
  const named = (name: string) => ({ params: { path: { name } } });
  const reread = () => query.refetch();
  return (
    <Loaded query={query}>
      {(names) => (
        <List
          names={names}
          editable={site.role === "admin"}
          remove={(name) => client.api.DELETE(route, named(name)).then(reread)}
          set={(name, value) =>
            client.api.PUT(route, { ...named(name), body: { value } }).then(reread)
          }
        />
      )}
    </Loaded>
  );
}

function List(props: {
  names: string[];
  editable: boolean;
  set: (name: string, value: string) => Promise<unknown>;
  remove: (name: string) => Promise<unknown>;
}) {
  const act = useWork();
  return (
    <div className="stack">
      {props.names.map((name) => (
        <div className="row spread" key={name}>
          <code>{name}</code>
          {props.editable && (
            <button className="quiet" onClick={() => act.mutate(() => props.remove(name))}>
              Withdraw
            </button>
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
            act.mutate(() => props.set(name, value), { onSuccess: () => form.reset() })
          }
        >
          <Field label="Secret's name">
            <input name="name" pattern={SECRET_NAME} placeholder="NPM_TOKEN" required />
          </Field>
          <Field label="Value">
            <input name="value" type="password" autoComplete="off" required />
          </Field>
          <button disabled={act.isPending}>Set</button>
        </Form>
      )}
      <Problem error={act.error} />
    </div>
  );
}
