import type { HandrailError, Schemas } from "@handrail/client";
import { useQuery, useQueryClient } from "@tanstack/react-query";
import { Plus } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { timeAgo, pluralize } from "../format";
import { ActionButton } from "../components/ActionButton";
import { Badge, type Tone } from "../components/Badge";
import { useConfirm } from "../components/Confirmation";
import { EmptyState, QueryResult, ErrorMessage } from "../components/States";
import { POLL_MS, useExclusiveMutation, useSession, useTitle } from "../session";
import { AutomationForm, fetchAutomation, SOURCES } from "./AutomationForm";

type Automation = Schemas["Automation"];

const ROUTE = "/api/v1/automations/{name}";
const RUN_STATUSES: Record<string, [string, Tone]> = {
  queued: ["Queued", "plain"],
  running: ["Running", "busy"],
  reporting: ["Replying", "busy"],
  finished: ["Finished", "good"],
  failed: ["Failed", "bad"],
  skipped: ["Skipped", "warn"],
};
const ACTIVE = ["queued", "running", "reporting"];
const FIRST_RUNS = 3;

export function Automations() {
  const { client, site } = useSession();
  const [editing, setEditing] = useState<Automation | "new" | null>(null);
  const query = useQuery({
    queryKey: ["automations"],
    queryFn: async () => (await client.api.GET("/api/v1/automations")).data!,
    refetchInterval: POLL_MS,
  });
  useTitle("Automations");
  return (
    <div className="page narrow">
      <header className="row spread">
        <h1>Automations</h1>
        {site.role === "admin" && (
          <button className="primary" onClick={() => setEditing("new")}>
            <Plus /> New automation
          </button>
        )}
      </header>
      <QueryResult query={query}>
        {(all) =>
          all.length ? (
            all.map((each) => (
              <AutomationCard key={each.name} automation={each} onEdit={() => setEditing(each)} />
            ))
          ) : (
            <EmptyState title="No automations yet">
              One starts a task on a schedule, or at a word from GitHub, Slack or Linear.
            </EmptyState>
          )
        }
      </QueryResult>
      {editing && (
        <AutomationForm
          original={editing === "new" ? undefined : editing}
          onClose={() => (setEditing(null), query.refetch())}
        />
      )}
    </div>
  );
}

function AutomationCard({ automation, onEdit }: { automation: Automation; onEdit: () => void }) {
  const { client, site, mayOperate } = useSession();
  const { name, path, next_run, has_token } = automation;
  const nameParams = { params: { path: { name } } };
  const [shown, setShown] = useState(FIRST_RUNS);
  const confirm = useConfirm();
  const queryClient = useQueryClient();
  const fetchRuns = async () => (await client.api.GET(`${ROUTE}/runs`, nameParams)).data!;
  const { data: runs = [], refetch } = useQuery({
    queryKey: ["runs", name],
    queryFn: fetchRuns,
    refetchInterval: POLL_MS,
  });
  const mutation = useExclusiveMutation(async (work: () => Promise<unknown>) => {
    await work();
    await queryClient.invalidateQueries({ queryKey: ["automations"] });
  });
  const run = async () => {
    await client.api.POST(`${ROUTE}/runs`, { ...nameParams, body: {} });
    await refetch();
  };
  const toggle = async () => {
    const stored = await fetchAutomation(client, name);
    if (!stored) throw new Error(`${name} has been deleted.`);
    const { name: _, path, next_run, has_token, ...definition } = stored;
    await client.api.PUT(ROUTE, {
      ...nameParams,
      body: { ...definition, enabled: !automation.enabled },
    });
  };
  const fetchActive = async () =>
    (await fetchRuns()).filter((each) => ACTIVE.includes(each.status ?? "queued"));
  const remove = async () => {
    const title = `Delete ${name}?`;
    let active = await fetchActive();
    if (!active.length) {
      const detail = "Its settings and secrets are deleted for good. Its conversations stay.";
      if (!(await confirm({ title, detail, answers: { yes: "Delete it" } }))) return;
      try {
        return await client.api.DELETE(ROUTE, nameParams);
      } catch (error) {
        if ((error as HandrailError).status !== 409) throw error;
        active = await fetchActive(); // A run has begun while the question was open.
      }
    }
    const active_runs = await confirm({
      title: `Delete ${name}, which is at work?`,
      detail: (
        <>
          <p>
            It has {pluralize(active.length, "active run")}. Queued runs will never start, and no
            reply or pull request will follow. Its conversations stay in the list.
          </p>
          {active.map((each) => (
            <RunRow key={each.id} run={each} />
          ))}
        </>
      ),
      answers: { stop: "Stop the work and delete", keep: "Delete, and let the work go on" },
    });
    if (active_runs)
      await client.api.DELETE(ROUTE, { params: { ...nameParams.params, query: { active_runs } } });
  };

  return (
    <section className="card stack automation" aria-label={name}>
      <div className="row spread">
        <span className="what">
          <strong>{name}</strong>
          <small>
            {automation.schedule
              ? `${automation.schedule.cron} · ${automation.schedule.time_zone}`
              : SOURCES[automation.webhook!.source]}
            {next_run && ` · next ${new Date(next_run).toLocaleString()}`}
            {automation.webhook &&
              automation.webhook.source !== "standard" &&
              !has_token &&
              " · no token, so no replies"}
          </small>
        </span>
        <Badge tone={automation.enabled ? "good" : "plain"}>
          {automation.enabled ? "On" : "Off"}
        </Badge>
      </div>
      <p>{automation.task}</p>
      {path && (
        <input
          className="code"
          aria-label="Its webhook's URL"
          value={client.url + path}
          onFocus={(event) => event.target.select()}
          readOnly
        />
      )}
      {runs.slice(0, shown).map((each) => (
        <RunRow key={each.id} run={each} />
      ))}
      <fieldset className="row" disabled={mutation.isPending}>
        {mayOperate && automation.schedule && (
          <ActionButton onClick={() => mutation.mutate(run)}>Run now</ActionButton>
        )}
        {site.role === "admin" && (
          <>
            <button onClick={onEdit}>Edit</button>
            <ActionButton onClick={() => mutation.mutate(toggle)}>
              Turn {automation.enabled ? "off" : "on"}
            </ActionButton>
            <ActionButton onClick={() => mutation.mutate(remove)}>Delete</ActionButton>
          </>
        )}
        {runs.length > shown && <button onClick={() => setShown(Infinity)}>All runs</button>}
      </fieldset>
      <ErrorMessage error={mutation.error} />
    </section>
  );
}

function RunRow({ run }: { run: Schemas["Run"] }) {
  const [status, tone] = RUN_STATUSES[run.status ?? "queued"] ?? [run.status, "plain"];
  const when = `${timeAgo(run.at)} · ${run.cause}`;
  return (
    <div className="row spread">
      <span className="what">
        {run.conversation ? <Link href={`/c/${run.conversation}`}>{when}</Link> : when}
        <small>{run.problem || run.pull_request || run.result}</small>
      </span>
      <Badge tone={run.problem ? "warn" : tone}>{status}</Badge>
    </div>
  );
}
