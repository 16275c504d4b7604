import type { Schemas } from "@handrail/client";
import { useState } from "react";
import { useLocation } from "wouter";
import { ActionButton } from "../parts/ActionButton";
import { Choice, Dialog, Field, Form, type Values } from "../parts/Forms";
import { ModelField } from "../parts/ModelField";
import { SecretInput } from "../parts/SecretInput";
import { useSavedSecrets } from "../parts/Secrets";
import { Problem } from "../parts/States";
import { useAct, useSession } from "../session";

const SOURCES = { folder: "A folder", repo: "A git repository", empty: "An empty workspace" };
const CONFIRM = { risky: "Risky actions", always: "Every action", never: "Nothing" };
const NETWORK = { off: "Off", ask: "Ask for each host", on: "On" };
const MODE = { build: "Build", plan: "Plan, read-only" };

export function NewConversation({ onClose }: { onClose: () => void }) {
  const { client, site } = useSession();
  const [, go] = useLocation();
  const [source, setSource] = useState(site.workspace_roots.length ? "folder" : "repo");
  const [sandbox, setSandbox] = useState<string>(site.sandbox);
  const saved = useSavedSecrets().data ?? [];
  const [ticked, setTicked] = useState<Record<string, boolean>>({});
  const sandboxes = { bwrap: "bubblewrap", docker: "Docker" };
  const create = useAct(async ({ token, max_cost, ...given }: Values) => {
    const secrets = token ? { REPO_TOKEN: token } : {};
    const saved_secrets = saved.filter((name) => ticked[name]);
    const body = {
      ...given,
      secrets,
      saved_secrets,
      max_cost: max_cost ? Number(max_cost) : undefined,
    };
    const { data } = await client.api.POST("/api/v1/conversations", {
      body: body as Schemas["NewConversation"],
    });
    go(`/c/${data!.id}`);
  });

  return (
    <Dialog title="New task" onClose={onClose}>
      <Form className="stack" onValues={(values) => create.mutate(values)}>
        <Field label="What should the agent do?">
          <textarea name="task" rows={4} required />
        </Field>
        <div className="grid">
          <Field label="Work on">
            <Choice options={SOURCES} value={source} onChange={(e) => setSource(e.target.value)} />
          </Field>
          {source === "folder" && (
            <Field label="Path on the runtime's host">
              <input name="workspace" defaultValue={site.workspace_roots[0]} required />
            </Field>
          )}
          {source === "repo" && (
            <>
              <Field label="URL">
                <input name="repo" type="url" placeholder="https://…" required />
              </Field>
              <Field label="Branch">
                <input name="branch" placeholder="The default" />
              </Field>
              <Field label="Token, if it is private">
                <SecretInput name="token" />
              </Field>
            </>
          )}
        </div>
        <div className="grid">
          <ModelField otherwise={site.defaults.model} />
          <Field label="Budget, in US dollars">
            <input
              name="max_cost"
              type="number"
              min="0.01"
              step="any"
              placeholder={String(site.defaults.max_cost ?? "None")}
            />
          </Field>
          <Field label="Ask before">
            <Choice name="confirm" options={CONFIRM} defaultValue={site.defaults.confirm} />
          </Field>
          <Field label="Mode">
            <Choice name="mode" options={MODE} defaultValue={site.defaults.mode} />
          </Field>
          <Field label="Network">
            <Choice name="network" options={NETWORK} defaultValue={site.defaults.network} />
          </Field>
          <Field label="Sandbox">
            <Choice
              name="sandbox"
              options={site.sandbox === "local" ? { local: "None", ...sandboxes } : sandboxes}
              value={sandbox}
              onChange={(event) => setSandbox(event.target.value)}
            />
          </Field>
          {sandbox === "docker" && (
            <Field label="Image">
              <input name="image" placeholder={site.image ?? "The default"} />
            </Field>
          )}
        </div>
        {saved.length > 0 && (
          <div className="row" role="group" aria-label="Secrets">
            <span className="dim">Secrets</span>
            {saved.map((name) => (
              <label className="row" key={name}>
                <input
                  type="checkbox"
                  onChange={(event) => setTicked({ ...ticked, [name]: event.target.checked })}
                />
                <code>{name}</code>
              </label>
            ))}
          </div>
        )}
        <Problem error={create.error} />
        <ActionButton className="primary" disabled={create.isPending}>
          Start
        </ActionButton>
      </Form>
    </Dialog>
  );
}
