import { Handrail, type HandrailError } from "@handrail/client";
import { useQuery, useQueryClient } from "@tanstack/react-query";
import { Inbox as InboxIcon, MessagesSquare, Server, Settings2, WifiOff, Zap } from "lucide-react";
import { useEffect, useMemo } from "react";
import { Link, Route, Router, Switch, useLocation } from "wouter";
import { useHashLocation } from "wouter/use-hash-location";
import { Conversation } from "./conversation/Conversation";
import { ConfirmProvider } from "./components/Confirmation";
import { ErrorBoundary, EmptyState, Loading } from "./components/States";
import { POLL_MS, SessionContext, useSession, useAwaitingApproval } from "./session";
import { useLocalStorage } from "./localStorage";
import { Automations } from "./views/Automations";
import { Cluster } from "./views/Cluster";
import { Conversations } from "./views/Conversations";
import { Inbox } from "./views/Inbox";
import { Settings } from "./views/Settings";
import { SignIn } from "./views/SignIn";

export function App() {
  const [key] = useLocalStorage("key");
  const [name] = useLocalStorage("name");
  const [theme] = useLocalStorage("theme");
  const queryClient = useQueryClient();
  const client = useMemo(() => new Handrail(new URL(".", location.href).href, key), [key]);
  const { data: site, error } = useQuery({
    queryKey: ["site", key],
    queryFn: async () => (await client.api.GET("/api/v1/site")).data!,
    enabled: Boolean(key),
    refetchInterval: ({ state }) => (isRefusal(state.error) ? false : 2 * POLL_MS),
  });
  const session = useMemo(
    () =>
      site && { client, site, mayOperate: site.role !== "observe", by: name.trim() || "console" },
    [client, site, name],
  );
  useEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  // Clear the cache when the key changes, so that one key's data is never shown to another.
  useEffect(
    () => () => queryClient.removeQueries({ predicate: (query) => query.queryKey[0] !== "site" }),
    [key, queryClient],
  );

  if (!key || isRefusal(error) || (error && !session)) return <SignIn error={key ? error : null} />;
  if (!session) return <Loading />;
  return (
    <SessionContext value={session}>
      <Router hook={useHashLocation}>
        <Shell key={key} offline={Boolean(error)} />
      </Router>
    </SessionContext>
  );
}

const isRefusal = (error: Error | null) => Boolean(error && !(error as HandrailError).passing);

function Shell({ offline }: { offline: boolean }) {
  const { site } = useSession();
  const [path] = useLocation();
  const { data, error } = useAwaitingApproval();
  // A parent is also listed while one of its sub-agents needs approval. Do not count it twice.
  const parents = new Set(data?.conversations.map((each) => each.parent));
  const waiting = error ? "?" : data?.conversations.filter(({ id }) => !parents.has(id)).length;
  const navLinks = [
    { href: "/", name: "Conversations", Icon: MessagesSquare },
    { href: "/inbox", name: "Inbox", Icon: InboxIcon, count: waiting },
    { href: "/automations", name: "Automations", Icon: Zap },
    { href: "/cluster", name: "Cluster", Icon: Server },
    { href: "/settings", name: "Settings", Icon: Settings2 },
  ];
  const currentHref = path.startsWith("/c/") ? "/" : path;
  return (
    <div className="shell">
      <nav aria-label="Main">
        <div className="brand">
          <img src="icon.svg" alt="" /> Handrail
        </div>
        {navLinks.map(({ href, name, Icon, count }) => (
          <Link key={href} href={href} aria-current={currentHref === href ? "page" : undefined}>
            <Icon />
            {name}
            {count ? <span className="count">{count}</span> : null}
          </Link>
        ))}
        <p className="where">
          {location.host}
          <br />
          {site.tenant} · {site.role}
        </p>
      </nav>
      <main>
        {offline && (
          <p className="banner" role="status">
            <WifiOff /> The gateway is out of reach. Trying again. Runs go on without it.
          </p>
        )}
        <ErrorBoundary key={path}>
          <ConfirmProvider>
            <Switch>
              <Route path="/" component={Conversations} />
              <Route path="/c/:id">{({ id }) => <Conversation id={id} />}</Route>
              <Route path="/inbox" component={Inbox} />
              <Route path="/automations" component={Automations} />
              <Route path="/cluster" component={Cluster} />
              <Route path="/settings" component={Settings} />
              <EmptyState title="There is no such page" />
            </Switch>
          </ConfirmProvider>
        </ErrorBoundary>
      </main>
    </div>
  );
}
