import { MessagesSquare, Plus, SearchX } from "lucide-react";
import { useDeferredValue, useRef, useState } from "react";
import { Link } from "wouter";
import { timeAgo, pluralize, formatCost } from "../format";
import { StatusBadge, STATUSES } from "../components/Badge";
import { Select, useShortcut } from "../components/Forms";
import { EmptyState, QueryResult } from "../components/States";
import { titleOf, useConversations, useSession, useTitle } from "../session";
import { NewConversation } from "./NewConversation";

const PAGE_SIZE = 50;
const MAX_LISTED = 1000;
const FILTERS = Object.fromEntries([
  ["", "Any status"],
  ...Object.entries(STATUSES).map(([status, [name]]) => [status, name]),
]);

export function Conversations() {
  const { mayOperate } = useSession();
  const [search, setSearch] = useState("");
  const [status, setStatus] = useState("");
  const [limit, setLimit] = useState(PAGE_SIZE);
  const [creating, setCreating] = useState(false);
  const box = useRef<HTMLInputElement>(null);
  const words = useDeferredValue(search) || undefined;
  const query = useConversations({ search: words, status: status || undefined, limit });
  useTitle("Conversations");
  useShortcut("/", () => box.current!.focus());
  useShortcut("n", () => setCreating(mayOperate));

  return (
    <div className="page">
      <header className="row spread">
        <h1>Conversations</h1>
        {mayOperate && (
          <button className="primary" onClick={() => setCreating(true)}>
            <Plus /> New task
          </button>
        )}
      </header>
      <div className="filters">
        <input
          ref={box}
          type="search"
          aria-label="Search"
          placeholder="Search"
          maxLength={1000}
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
        <Select aria-label="Status" options={FILTERS} onChange={(e) => setStatus(e.target.value)} />
      </div>
      <QueryResult query={query}>
        {({ conversations, more }) =>
          conversations.length ? (
            <>
              <ul className="card listing">
                {conversations.map((each) => (
                  <li key={each.id}>
                    <Link href={`/c/${each.id}`}>
                      <StatusBadge status={each.status} />
                      <span className="what">
                        <strong>{titleOf(each)}</strong>
                        <small>{[each.workspace, each.model].filter(Boolean).join(" · ")}</small>
                        {each.error && <small>{each.error}</small>}
                      </span>
                      <span className="figures">
                        <span>{pluralize(each.steps, "step")}</span>
                        <span>{formatCost(each.cost, each.unpriced_tokens)}</span>
                        <time dateTime={each.updated_at}>{timeAgo(each.updated_at)}</time>
                      </span>
                    </Link>
                  </li>
                ))}
              </ul>
              {more && conversations.length === limit && limit < MAX_LISTED ? (
                <button onClick={() => setLimit(limit + PAGE_SIZE)}>Show older</button>
              ) : (
                more && <p className="dim">There are older ones. Search to find them.</p>
              )}
            </>
          ) : search || status ? (
            <EmptyState icon={SearchX} title="Nothing matches" />
          ) : (
            <EmptyState icon={MessagesSquare} title="No conversations yet">
              <span>
                Start a task here, or with <code>handrail run</code>.
              </span>
            </EmptyState>
          )
        }
      </QueryResult>
      {creating && <NewConversation onClose={() => setCreating(false)} />}
    </div>
  );
}
