import type { HandrailError, Schemas } from "@handrail/client";
import { useQuery, useQueryClient } from "@tanstack/react-query";
import { Plus } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { ago, count } from "../format";
import { ActionButton } from "../parts/ActionButton";
import { Badge, type Tone } from "../parts/Badge";
import { useConfirm } from "../parts/Confirmation";
import { Empty, Loaded, Problem } from "../parts/States";
import { POLL_MS, useAct, useSession, useTitle } from "../session";
import { AutomationForm, fetchAutomation, SOURCES } from "./AutomationForm";

type Automation = Schemas["Automation"];

const ROUTE = "/api/v1/automations/{name}";
const RUNS: Record<string, [string, Tone]> = {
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
      <Loaded query={query}>
        {(all) =>
          all.length ? (
            all.map((each) => <Card key={each.name} it={each} onEdit={() => setEditing(each)} />)
          ) : (
            <Empty title="No automations yet">
              One starts a task on a schedule, or at a word from GitHub, Slack or Linear.
            </Empty>
          )
        }
      </Loaded>
      {editing && (
        <AutomationForm
          old={editing === "new" ? undefined : editing}
          onClose={() => (setEditing(null), query.refetch())}
        />
      )}
    </div>
  );
}

function Card({ it, onEdit }: { it: Automation; onEdit: () => void }) {
  const { client, site, mayOperate } = useSession();
  const { name, path, next_run, has_token } = it;
  const named = { params: { path: { name } } };
  const [shown, setShown] = useState(FIRST_RUNS);
  const confirm = useConfirm();
  const queries = useQueryClient();
  const fetchRuns = async () => (await client.api.GET(`${ROUTE}/runs`, named)).data!;
  const { data: runs = [], refetch } = useQuery({
    queryKey: ["runs", name],
    queryFn: fetchRuns,
    refetchInterval: POLL_MS,
  });
  const act = useAct(async (work: () => Promise<unknown>) => {
    await work();
    await queries.invalidateQueries({ queryKey: ["automations"] });
  });
  const run = async () => {
    await client.api.POST(`${ROUTE}/runs`, { ...named, body: {} });
    await refetch();
  };
  const toggle = async () => {
    const stored = await fetchAutomation(client, name);
    if (!stored) throw new Error(`${name} has been deleted.`);
    const { name: _, path, next_run, has_token, ...definition } = stored;
    await client.api.PUT(ROUTE, { ...named, body: { ...definition, enabled: !it.enabled } });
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
        return await client.api.DELETE(ROUTE, named);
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
            It has {count(active.length, "active run")}. Queued runs will never start, and no reply
            or pull request will follow. Its conversations stay in the list.
          </p>
          {active.map((each) => (
            <Run key={each.id} run={each} />
          ))}
        </>
      ),
      answers: { stop: "Stop the work and delete", keep: "Delete, and let the work go on" },
    });
    if (active_runs)
      await client.api.DELETE(ROUTE, { params: { ...named.params, query: { active_runs } } });
  };

  return (
    <section className="card stack automation" aria-label={name}>
      <div className="row spread">
        <span className="what">
          <strong>{name}</strong>
          <small>
            {it.schedule
              ? `${it.schedule.cron} · ${it.schedule.time_zone}`
              : SOURCES[it.webhook!.source]}
            {next_run && ` · next ${new Date(next_run).toLocaleString()}`}
            {it.webhook &&
              it.webhook.source !== "standard" &&
              !has_token &&
              " · no token, so no replies"}
          </small>
        </span>
        <Badge tone={it.enabled ? "good" : "plain"}>{it.enabled ? "On" : "Off"}</Badge>
      </div>
      <p>{it.task}</p>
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
        <Run key={each.id} run={each} />
      ))}
      <fieldset className="row" disabled={act.isPending}>
        {mayOperate && it.schedule && (
          <ActionButton onClick={() => act.mutate(run)}>Run now</ActionButton>
        )}
        {site.role === "admin" && (
          <>
            <button onClick={onEdit}>Edit</button>
            <ActionButton onClick={() => act.mutate(toggle)}>
              Turn {it.enabled ? "off" : "on"}
            </ActionButton>
            <ActionButton onClick={() => act.mutate(remove)}>Delete</ActionButton>
          </>
        )}
        {runs.length > shown && <button onClick={() => setShown(Infinity)}>All runs</button>}
      </fieldset>
      <Problem error={act.error} />
    </section>
  );
}

function Run({ run }: { run: Schemas["Run"] }) {
  const [status, tone] = RUNS[run.status ?? "queued"] ?? [run.status, "plain"];
  const when = `${ago(run.at)} · ${run.cause}`;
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
