import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { ActionButton } from "../components/ActionButton";
import { Badge } from "../components/Badge";
import { useConfirm } from "../components/Confirmation";
import { Select, Field, Form, type FormValues } from "../components/Forms";
import { QueryResult, ErrorMessage } from "../components/States";
import { useExclusiveMutation, useSession, useSharedMutation } from "../session";

const ROLES = { observe: "Observe", operate: "Operate", admin: "Admin" };
const DAY_MS = 86_400_000;

export function Keys() {
  const { client } = useSession();
  const query = useQuery({
    queryKey: ["keys"],
    queryFn: async () => (await client.api.GET("/api/v1/keys")).data!.keys,
  });
  const create = useExclusiveMutation(async ({ name, role, days }: FormValues) => {
    const expires_at = days && new Date(Date.now() + Number(days) * DAY_MS).toISOString();
    const body = { name, role, expires_at } as Schemas["NewKey"];
    const { data } = await client.api.POST("/api/v1/keys", { body });
    await query.refetch();
    return data!;
  });
  const confirm = useConfirm();
  const change = useSharedMutation();
  const revoke = async ({ id, name }: Schemas["KeyInfo"]) => {
    const question = {
      title: `Revoke the key ${name}?`,
      detail: `The key ${id} stops working at once, for everybody who uses it.`,
      answers: { yes: "Revoke it" },
    };
    if (!(await confirm(question))) return;
    await client.api.DELETE("/api/v1/keys/{key_id}", { params: { path: { key_id: id } } });
    await query.refetch();
  };
  const turnOn = async ({ id, name }: Schemas["KeyInfo"]) => {
    const question = {
      title: `Turn on the key ${name}?`,
      detail:
        "It came from a backup. Turn it on only if nobody revoked it after that backup was made.",
      answers: { yes: "Turn it on" },
    };
    if (!(await confirm(question))) return;
    await client.api.PUT("/api/v1/keys/{key_id}/enabled", { params: { path: { key_id: id } } });
    await query.refetch();
  };

  return (
    <>
      <QueryResult query={query}>
        {(keys) =>
          keys.map((key) => (
            <div className="row spread" role="group" aria-label={key.name} key={key.id}>
              <span className="what">
                <strong>{key.name}</strong>
                <small>
                  {key.role} · {key.id} ·{" "}
                  {key.expires_at
                    ? `until ${new Date(key.expires_at).toLocaleDateString()}`
                    : "no expiry"}
                </small>
              </span>
              <fieldset className="row" disabled={change.isPending}>
                {key.enabled === false && (
                  <>
                    <Badge tone="warn">Off: restored from a backup</Badge>
                    <ActionButton onClick={() => change.mutate(() => turnOn(key))}>
                      Turn on
                    </ActionButton>
                  </>
                )}
                <ActionButton onClick={() => change.mutate(() => revoke(key))}>Revoke</ActionButton>
              </fieldset>
            </div>
          ))
        }
      </QueryResult>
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
          <Select name="role" options={ROLES} />
        </Field>
        <Field label="Days it lasts">
          <input name="days" type="number" min={1} max={36_500} placeholder="For ever" />
        </Field>
        <ActionButton disabled={create.isPending}>Make a key</ActionButton>
      </Form>
      <ErrorMessage error={create.error ?? change.error} />
    </>
  );
}
