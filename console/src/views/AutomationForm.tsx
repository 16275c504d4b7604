import type { Handrail, Schemas } from "@handrail/client";
import { useState } from "react";
import { ActionButton } from "../components/ActionButton";
import { useConfirm } from "../components/Confirmation";
import { Select, Dialog, Field, Form, type FormValues } from "../components/Forms";
import { SecretInput } from "../components/SecretInput";
import { ErrorMessage } from "../components/States";
import { useExclusiveMutation, useSession } from "../session";

export const SOURCES = {
  github: "GitHub",
  slack: "Slack",
  linear: "Linear",
  standard: "Any signed webhook",
};

/** Fetches the automation's current definition, since the page's copy may be out of date. */
export async function fetchAutomation(client: Handrail, name: string) {
  return (await client.api.GET("/api/v1/automations")).data!.find((each) => each.name === name);
}

const settingsOf = ({ next_run, enabled, ...settings }: Schemas["Automation"]) =>
  JSON.stringify(settings);

/** Creates or edits an automation. Settings that the form has no field for are preserved. */
export function AutomationForm({
  original,
  onClose,
}: {
  original?: Schemas["Automation"];
  onClose: () => void;
}) {
  const { client } = useSession();
  const confirm = useConfirm();
  const [trigger, setTrigger] = useState<string>(original?.webhook?.source ?? "schedule");
  const existingWebhook = original?.webhook?.source === trigger ? original.webhook : undefined;
  const repoOrFolder = original?.conversation?.repo ?? original?.conversation?.workspace ?? "";
  const save = useExclusiveMutation(
    async ({ name, cron, time_zone, senders, filter, where, ...rest }: FormValues) => {
      const stored = await fetchAutomation(client, name!);
      if (stored && !original) throw new Error(`${name} exists. Edit it instead.`);
      if (original && (!stored || settingsOf(stored) !== settingsOf(original))) {
        const question = {
          title: `Overwrite ${name}?`,
          detail: `It was ${stored ? "changed" : "deleted"} after you opened this form.`,
          answers: { yes: "Save my version" },
        };
        if (!(await confirm(question))) return;
      }
      const isFolder = where?.startsWith("/");
      const body = {
        ...rest,
        enabled: (stored ?? original)?.enabled,
        concurrency: Number(rest.concurrency),
        conversation: {
          ...original?.conversation,
          workspace: isFolder ? where : undefined,
          repo: isFolder ? undefined : where,
        },
        ...(trigger === "schedule"
          ? { schedule: { cron, time_zone } }
          : {
              webhook: {
                ...existingWebhook,
                source: trigger,
                filter,
                senders: senders?.match(/[^\s,]+/g) ?? [],
              },
            }),
      } as Schemas["NewAutomation"];
      await client.api.PUT("/api/v1/automations/{name}", {
        params: { path: { name: name! } },
        body,
      });
      onClose();
    },
  );
  const unchanged = existingWebhook && "As it was";

  return (
    <Dialog title={original ? "Edit automation" : "New automation"} onClose={onClose}>
      <Form className="stack" onValues={(values) => save.mutate(values)}>
        <div className="grid">
          <Field label="Name">
            <input
              name="name"
              pattern="[\w\-]{1,64}"
              defaultValue={original?.name}
              readOnly={Boolean(original)}
              required
            />
          </Field>
          <Field label="Starts on">
            <Select
              options={{ schedule: "A schedule", ...SOURCES }}
              value={trigger}
              onChange={(event) => setTrigger(event.target.value)}
            />
          </Field>
        </div>
        <Field label="Task">
          <textarea
            name="task"
            rows={3}
            defaultValue={original?.task}
            placeholder={trigger === "schedule" ? "" : "Do what this asks: {{ text }}"}
            required
          />
        </Field>
        <div className="grid" key={trigger}>
          {trigger === "schedule" ? (
            <>
              <Field label="Cron">
                <input
                  name="cron"
                  className="code"
                  defaultValue={original?.schedule?.cron ?? "0 9 * * mon-fri"}
                  required
                />
              </Field>
              <Field label="Time zone">
                <input
                  name="time_zone"
                  defaultValue={
                    original?.schedule?.time_zone ??
                    Intl.DateTimeFormat().resolvedOptions().timeZone
                  }
                />
              </Field>
            </>
          ) : (
            <>
              <Field label="Filter, in JMESPath">
                <input
                  name="filter"
                  className="code"
                  defaultValue={existingWebhook?.filter ?? ""}
                />
              </Field>
              <Field label="Signing secret">
                <SecretInput
                  name="signing_secret"
                  placeholder={unchanged}
                  required={!existingWebhook}
                />
              </Field>
              {trigger !== "standard" && (
                <>
                  <Field label="Allowed senders">
                    <input
                      name="senders"
                      defaultValue={existingWebhook?.senders?.join(", ")}
                      required
                    />
                  </Field>
                  <Field label="Token, for replies">
                    <SecretInput name="token" placeholder={unchanged} />
                  </Field>
                </>
              )}
            </>
          )}
          <Field label="Repository or folder">
            <input
              name="where"
              defaultValue={repoOrFolder}
              placeholder={trigger === "github" ? "The event's own" : "None"}
            />
          </Field>
          <Field label="Runs at once">
            <input
              name="concurrency"
              type="number"
              min={1}
              max={100}
              defaultValue={original?.concurrency ?? 1}
              required
            />
          </Field>
        </div>
        <ErrorMessage error={save.error} />
        <ActionButton className="primary" disabled={save.isPending}>
          Save
        </ActionButton>
      </Form>
    </Dialog>
  );
}
