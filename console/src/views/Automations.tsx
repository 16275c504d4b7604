import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { Plus } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { ago } from "../format";
import { Badge, type Tone } from "../parts/Badge";
import { Empty, Loaded, Problem } from "../parts/States";
import { POLL_MS, useSession, useTitle, useWork } from "../session";
import { AutomationForm, SOURCES } from "./AutomationForm";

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
          taken={query.data?.map((each) => each.name) ?? []}
          onClose={() => (setEditing(null), query.refetch())}
        />
      )}
    </div>
  );
}

function Card({ it, onEdit }: { it: Automation; onEdit: () => void }) {
  const { client, site, mayOperate } = useSession();
  const { name, path, next_run, has_token, ...definition } = it;
  const named = { params: { path: { name } } };
  const [shown, setShown] = useState(FIRST_RUNS);
  const act = useWork();
  const { data: runs = [] } = useQuery({
    queryKey: ["runs", name],
    queryFn: async () => (await client.api.GET(`${ROUTE}/runs`, named)).data!,
    refetchInterval: POLL_MS,
  });
  const run = () => client.api.POST(`${ROUTE}/runs`, { ...named, body: {} });
  const toggle = () =>
    client.api.PUT(ROUTE, { ...named, body: { ...definition, enabled: !it.enabled } });
  const remove = async () => confirm(`Delete ${name}?`) && client.api.DELETE(ROUTE, named);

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
        {mayOperate && it.schedule && <button onClick={() => act.mutate(run)}>Run now</button>}
        {site.role === "admin" && (
          <>
            <button onClick={onEdit}>Edit</button>
            <button onClick={() => act.mutate(toggle)}>Turn {it.enabled ? "off" : "on"}</button>
            <button onClick={() => act.mutate(remove)}>Delete</button>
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
