import { MessagesSquare, Plus, SearchX } from "lucide-react";
import { useDeferredValue, useRef, useState } from "react";
import { Link } from "wouter";
import { ago, count, price } from "../format";
import { Status, STATUSES } from "../parts/Badge";
import { Choice, useShortcut } from "../parts/Forms";
import { Empty, Loaded } from "../parts/States";
import { titleOf, useConversations, useSession, useTitle } from "../session";
import { NewConversation } from "./NewConversation";

const PAGE = 50;
const MOST = 1000;
const FILTERS = Object.fromEntries([
  ["", "Any status"],
  ...Object.entries(STATUSES).map(([status, [name]]) => [status, name]),
]);

export function Conversations() {
  const { mayOperate } = useSession();
  const [search, setSearch] = useState("");
  const [status, setStatus] = useState("");
  const [limit, setLimit] = useState(PAGE);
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
        <Choice aria-label="Status" options={FILTERS} onChange={(e) => setStatus(e.target.value)} />
      </div>
      <Loaded query={query}>
        {({ conversations, more }) =>
          conversations.length ? (
            <>
              <ul className="card listing">
                {conversations.map((each) => (
                  <li key={each.id}>
                    <Link href={`/c/${each.id}`}>
                      <Status status={each.status} />
                      <span className="what">
                        <strong>{titleOf(each)}</strong>
                        <small>{[each.workspace, each.model].filter(Boolean).join(" · ")}</small>
                        {each.error && <small>{each.error}</small>}
                      </span>
                      <span className="figures">
                        <span>{count(each.steps, "step")}</span>
                        <span>{price(each.cost, each.unpriced_tokens)}</span>
                        <time dateTime={each.updated_at}>{ago(each.updated_at)}</time>
                      </span>
                    </Link>
                  </li>
                ))}
              </ul>
              {more && conversations.length === limit && limit < MOST ? (
                <button onClick={() => setLimit(limit + PAGE)}>Show older</button>
              ) : (
                more && <p className="dim">There are older ones. Search to find them.</p>
              )}
            </>
          ) : search || status ? (
            <Empty icon={SearchX} title="Nothing matches" />
          ) : (
            <Empty icon={MessagesSquare} title="No conversations yet">
              <span>
                Start a task here, or with <code>handrail run</code>.
              </span>
            </Empty>
          )
        }
      </Loaded>
      {creating && <NewConversation onClose={() => setCreating(false)} />}
    </div>
  );
}
