import type { Summary } from "@handrail/client";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { CheckCheck } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { timeAgo } from "../format";
import { ApprovalCard } from "../components/ApprovalCard";
import { EmptyState, QueryResult, Loading, ErrorMessage } from "../components/States";
import { POLL_MS, titleOf, useSession, useTitle, useAwaitingApproval } from "../session";

/** The page that lists every action waiting for approval. */
export function Inbox() {
  const { data, error } = useAwaitingApproval();
  const conversations = useArrivalOrder(data?.conversations ?? []);
  useTitle("Inbox");
  return (
    <div className="page narrow">
      <h1>Inbox</h1>
      {error && (
        <ErrorMessage
          error={{ message: `It is not known what needs approval now. ${error.message}` }}
        />
      )}
      {conversations.map((each) => (
        <InboxEntry key={each.id} listed={each} />
      ))}
      {data?.more && <p className="dim">More are waiting. They show as you answer these.</p>}
      {!error &&
        !conversations.length &&
        (data ? <EmptyState icon={CheckCheck} title="Nothing needs approval" /> : <Loading />)}
    </div>
  );
}

/** A conversation keeps its place for as long as it is listed, and new ones come last. */
function useArrivalOrder(listed: Summary[]): Summary[] {
  const [shown] = useState(() => new Map<string, Summary>());
  const ids = new Set(listed.map((each) => each.id));
  for (const id of shown.keys()) if (!ids.has(id)) shown.delete(id);
  for (const each of listed.toSorted((a, b) => Date.parse(a.updated_at) - Date.parse(b.updated_at)))
    shown.set(each.id, each);
  return [...shown.values()];
}

function InboxEntry({ listed }: { listed: Summary }) {
  const { client } = useSession();
  const query = useQuery({
    queryKey: ["summary", listed.id, listed.seq],
    queryFn: () => client.summary(listed.id),
    placeholderData: keepPreviousData,
    refetchInterval: ({ state }) => (state.error ? POLL_MS : false),
  });
  // A parent repeats its sub-agents' requests. Skip those, as the sub-agents are listed too.
  const own = query.data?.pending.filter((action) => !action.conversation);
  if (own?.length === 0) return null;
  return (
    <article className="stack">
      <div className="row spread">
        <span className="what">
          <h2>
            <Link href={`/c/${listed.id}`}>{titleOf(listed)}</Link>
          </h2>
          <small>
            {listed.workspace}
            {listed.parent && (
              <>
                {" · "}a sub-agent of <Link href={`/c/${listed.parent}`}>{listed.parent}</Link>
              </>
            )}
          </small>
        </span>
        <span className="dim">{timeAgo(listed.updated_at)}</span>
      </div>
      <QueryResult query={query}>
        {() =>
          own!.map((action) => (
            <ApprovalCard key={action.action_id} id={listed.id} action={action} />
          ))
        }
      </QueryResult>
    </article>
  );
}
