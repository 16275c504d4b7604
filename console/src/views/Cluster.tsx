import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { pluralize, formatDuration } from "../format";
import { Badge } from "../components/Badge";
import { QueryResult } from "../components/States";
import { POLL_MS, useConversations, useSession, useTitle } from "../session";

const SERVICES = {
  agent: "asks the model",
  security: "judges each action",
  runtime: "runs the sandboxes",
  persister: "lists, searches and signs",
  automation: "keeps schedules and webhooks",
};

export function Cluster() {
  const { client } = useSession();
  const queued = useConversations({ status: "queued", limit: 100 }).data;
  const query = useQuery({
    queryKey: ["cluster"],
    queryFn: async () => (await client.api.GET("/api/v1/cluster")).data!.replicas,
    refetchInterval: POLL_MS,
  });
  useTitle("Cluster");
  return (
    <div className="page">
      <header className="row spread">
        <h1>Cluster</h1>
        {queued && (
          <Badge tone={queued.conversations.length ? "warn" : "plain"}>
            {queued.more && "Over "}
            {pluralize(queued.conversations.length, "conversation")} queued
          </Badge>
        )}
      </header>
      <QueryResult query={query}>
        {(replicas) => (
          <div className="grid wide">
            {Object.entries(SERVICES).map(([name, job]) => (
              <section className="card stack" key={name}>
                <h2>
                  {name} <small>{job}</small>
                </h2>
                <Replicas replicas={replicas.filter((each) => each.service === name)} />
              </section>
            ))}
          </div>
        )}
      </QueryResult>
    </div>
  );
}

function Replicas({ replicas }: { replicas: Schemas["Load"][] }) {
  if (!replicas.length) return <p className="problem">No replica has been heard from.</p>;
  return replicas.map((each) => (
    <div className="replica" key={each.id}>
      <div className="row spread">
        <span>
          {each.machine} <code className="dim">{each.id.slice(0, 6)}</code>
        </span>
        <Badge tone={each.draining ? "warn" : "good"}>
          {each.draining ? "Draining" : each.pool === "default" ? "Serving" : "A single run"}
        </Badge>
      </div>
      {each.capacity && <meter aria-label="Load" value={each.conversations} max={each.capacity} />}
      <small>
        {each.capacity && `${each.conversations} of ${pluralize(each.capacity, "conversation")} · `}
        lag {formatDuration(each.lag ?? 0)} · version {each.version}
      </small>
    </div>
  ));
}
