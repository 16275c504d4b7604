import type { Schemas } from "@handrail/client";
import { useState } from "react";
import { useLocation } from "wouter";
import { ActionButton } from "../components/ActionButton";
import { Select, Dialog, Field, Form, type FormValues } from "../components/Forms";
import { ModelField } from "../components/ModelField";
import { SecretInput } from "../components/SecretInput";
import { useSavedSecrets } from "../components/Secrets";
import { ErrorMessage } from "../components/States";
import { useExclusiveMutation, useSession } from "../session";

const SOURCES = { folder: "A folder", repo: "A git repository", empty: "An empty workspace" };
const CONFIRM = { risky: "Risky actions", always: "Every action", never: "Nothing" };
const NETWORK = { off: "Off", ask: "Ask for each host", on: "On" };
const MODE = { build: "Build", plan: "Plan, read-only" };

export function NewConversation({ onClose }: { onClose: () => void }) {
  const { client, site } = useSession();
  const [, navigate] = useLocation();
  const [source, setSource] = useState(site.workspace_roots.length ? "folder" : "repo");
  const [sandbox, setSandbox] = useState<string>(site.sandbox);
  const saved = useSavedSecrets().data ?? [];
  const [ticked, setTicked] = useState<Record<string, boolean>>({});
  const sandboxes = { bwrap: "bubblewrap", docker: "Docker" };
  const create = useExclusiveMutation(async ({ token, max_cost, ...fields }: FormValues) => {
    const secrets = token ? { REPO_TOKEN: token } : {};
    const saved_secrets = saved.filter((name) => ticked[name]);
    const body = {
      ...fields,
      secrets,
      saved_secrets,
      max_cost: max_cost ? Number(max_cost) : undefined,
    };
    const { data } = await client.api.POST("/api/v1/conversations", {
      body: body as Schemas["NewConversation"],
    });
    navigate(`/c/${data!.id}`);
  });

  return (
    <Dialog title="New task" onClose={onClose}>
      <Form className="stack" onValues={(values) => create.mutate(values)}>
        <Field label="What should the agent do?">
          <textarea name="task" rows={4} required />
        </Field>
        <div className="grid">
          <Field label="Work on">
            <Select options={SOURCES} value={source} onChange={(e) => setSource(e.target.value)} />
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
          <ModelField defaultModel={site.defaults.model} />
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
            <Select name="confirm" options={CONFIRM} defaultValue={site.defaults.confirm} />
          </Field>
          <Field label="Mode">
            <Select name="mode" options={MODE} defaultValue={site.defaults.mode} />
          </Field>
          <Field label="Network">
            <Select name="network" options={NETWORK} defaultValue={site.defaults.network} />
          </Field>
          <Field label="Sandbox">
            <Select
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
        <ErrorMessage error={create.error} />
        <ActionButton className="primary" disabled={create.isPending}>
          Start
        </ActionButton>
      </Form>
    </Dialog>
  );
}
