import type { Summary } from "@handrail/client";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { CheckCheck } from "lucide-react";
import { Link } from "wouter";
import { ago } from "../format";
import { Approval } from "../parts/Approval";
import { Empty, Loaded } from "../parts/States";
import { titleOf, useSession, useTitle, useWaiting } from "../session";

export function Inbox() {
  const query = useWaiting();
  useTitle("Inbox");
  return (
    <div className="page narrow">
      <h1>Inbox</h1>
      <Loaded query={query}>
        {({ conversations, more }) => (
          <>
            {/* New ones come last, so that nothing moves under a finger. */}
            {conversations
              .toSorted((a, b) => Date.parse(a.updated_at) - Date.parse(b.updated_at))
              .map((each) => (
                <Waiting key={each.id} listed={each} />
              ))}
            {more && <p className="dim">More are waiting. They show as you answer these.</p>}
            {!conversations.length && <Empty icon={CheckCheck} title="Nothing needs approval" />}
          </>
        )}
      </Loaded>
    </div>
  );
}

function Waiting({ listed }: { listed: Summary }) {
  const { client } = useSession();
  const query = useQuery({
    queryKey: ["summary", listed.id, listed.seq],
    queryFn: () => client.summary(listed.id),
    placeholderData: keepPreviousData,
  });
  return (
    <article className="stack">
      <div className="row spread">
        <h2>
          <Link href={`/c/${listed.id}`}>{titleOf(listed)}</Link>
        </h2>
        <span className="dim">{ago(listed.updated_at)}</span>
      </div>
      <Loaded query={query}>
        {({ pending }) =>
          pending.map((action) => (
            <Approval key={action.action_id} id={listed.id} action={action} />
          ))
        }
      </Loaded>
    </article>
  );
}
