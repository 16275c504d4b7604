import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { Choice, Field, Form, type Values } from "../parts/Forms";
import { Loaded, Problem } from "../parts/States";
import { useAct, useSession } from "../session";

const ROLES = { observe: "Observe", operate: "Operate", admin: "Admin" };
const DAY_MS = 86_400_000;

export function Keys() {
  const { client } = useSession();
  const query = useQuery({
    queryKey: ["keys"],
    queryFn: async () => (await client.api.GET("/api/v1/keys")).data!.keys,
  });
  const create = useAct(async ({ name, role, days }: Values) => {
    const expires_at = days && new Date(Date.now() + Number(days) * DAY_MS).toISOString();
    const body = { name, role, expires_at } as Schemas["NewKey"];
    const { data } = await client.api.POST("/api/v1/keys", { body });
    await query.refetch();
    return data!;
  });
  const revoke = useAct(async (key_id: string) => {
    await client.api.DELETE("/api/v1/keys/{key_id}", { params: { path: { key_id } } });
    await query.refetch();
  });

  return (
    <>
      <Loaded query={query}>
        {(keys) =>
          keys.map(({ id, name, role, expires_at }) => (
            <div className="row spread" key={id}>
              <span className="what">
                <strong>{name}</strong>
                <small>
                  {role} · {id} ·{" "}
                  {expires_at ? `until ${new Date(expires_at).toLocaleDateString()}` : "no expiry"}
                </small>
              </span>
              <button onClick={() => confirm(`Revoke the key ${name}?`) && revoke.mutate(id)}>
                Revoke
              </button>
            </div>
          ))
        }
      </Loaded>
      {create.data && (
        <Field label={`The key for ${create.data.name}. It is shown this once.`}>
          <input
            className="code"
            value={create.data.key}
            onFocus={(e) => e.target.select()}
            readOnly
          />
        </Field>
      )}
      <Form
        className="fields"
        onValues={(values, form) => create.mutate(values, { onSuccess: () => form.reset() })}
      >
        <Field label="Who it is for">
          <input name="name" maxLength={100} required />
        </Field>
        <Field label="Role">
          <Choice name="role" options={ROLES} />
        </Field>
        <Field label="Days it lasts">
          <input name="days" type="number" min={1} max={36_500} placeholder="For ever" />
        </Field>
        <button disabled={create.isPending}>Make a key</button>
      </Form>
      <Problem error={create.error ?? revoke.error} />
    </>
  );
}
