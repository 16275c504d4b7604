import type { Summary } from "@handrail/client";
import { Circle, CircleCheck, CircleDot } from "lucide-react";
import { Link, useLocation } from "wouter";
import { duration, price, save, short } from "../format";
import { ActionButton } from "../parts/ActionButton";
import { Status } from "../parts/Badge";
import { useConfirm } from "../parts/Confirmation";
import { Secrets } from "../parts/Secrets";
import { Problem } from "../parts/States";
import { at, titleOf, useConversations, useSession, useWork } from "../session";
import { Portals } from "./Portals";
import type { Story } from "./story";

const MARKS = { todo: Circle, in_progress: CircleDot, done: CircleCheck };

export function Overview({ summary, story }: { summary: Summary; story: Story }) {
  const { client, site, by, mayOperate } = useSession();
  const [, go] = useLocation();
  const { id, cost, plan = [], children = [] } = summary;
  const { settings, requestTokens } = story;
  const profile = site.profiles.find((each) => each.name === summary.model);
  const room = settings.context_window ?? profile?.context_window;
  const act = useWork();
  const confirm = useConfirm();
  const download = async () => {
    const how = { ...at(id), parseAs: "blob" } as const;
    const { data } = await client.api.GET("/api/v1/conversations/{id}/export", how);
    save(data!, `${id}.handrail.zip`);
  };
  const remove = async () => {
    const question = {
      title: "Delete this conversation?",
      detail: "Its work stops, and its log and sub-agents are deleted for good. Its forks stay.",
      answers: { yes: "Delete it" },
    };
    if (!(await confirm(question))) return;
    const params = { path: { id }, query: { by } };
    await client.api.DELETE("/api/v1/conversations/{id}", { params });
    go("/");
  };
  const facts = {
    Cost:
      price(cost, summary.unpriced_tokens) + (settings.max_cost ? ` of $${settings.max_cost}` : ""),
    Tokens: `${short(cost.input_tokens ?? 0)} in, ${short(cost.output_tokens ?? 0)} out`,
    Context: `${short(requestTokens)}${room ? ` of ${short(room)}` : ""} tokens`,
    Worked: duration(summary.seconds ?? 0),
    Model: settings.agent ?? summary.model ?? "the agent service's own",
    Sandbox: settings.sandbox === "local" ? "none" : (settings.image ?? "bubblewrap"),
    Network: settings.network ?? "off",
    Workspace: `${settings.repo ?? summary.workspace}${summary.copied ? " (a copy)" : ""}`,
  };

  return (
    <>
      {plan.length > 0 && (
        <section>
          <h2>Plan</h2>
          <ul className="plan">
            {plan.map(({ title, status = "todo" }, n) => {
              const Mark = MARKS[status];
              return (
                <li key={n} className={status}>
                  <Mark aria-label={status.replace("_", " ")} /> {title}
                </li>
              );
            })}
          </ul>
        </section>
      )}
      {children.length > 0 && (
        <section>
          <h2>Sub-agents</h2>
          <Family parent={id} />
        </section>
      )}
      <section>
        <h2>Run</h2>
        <dl>
          {Object.entries(facts).map(([name, value]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>
                {value}
                {name === "Context" && room && (
                  <meter aria-label="Context in use" value={requestTokens} max={room} />
                )}
              </dd>
            </div>
          ))}
        </dl>
      </section>
      {mayOperate && (
        <section>
          <h2>In the sandbox</h2>
          <Portals id={id} />
        </section>
      )}
      <section>
        <h2>Secrets</h2>
        <Secrets id={id} names={[...story.secrets]} />
      </section>
      <fieldset className="row" disabled={act.isPending}>
        <ActionButton onClick={() => act.mutate(download)}>Export</ActionButton>
        {site.role === "admin" && !summary.parent && (
          <ActionButton onClick={() => act.mutate(remove)}>Delete</ActionButton>
        )}
      </fieldset>
      <Problem error={act.error} />
    </>
  );
}

function Family({ parent }: { parent: string }) {
  const children = useConversations({ parent }).data?.conversations ?? [];
  return children.length ? (
    <ul className="family">
      {children.toReversed().map((child) => (
        <li key={child.id}>
          <Link className="child" href={`/c/${child.id}`}>
            <Status status={child.status} /> <span>{titleOf(child)}</span>
          </Link>
          <Family parent={child.id} />
        </li>
      ))}
    </ul>
  ) : null;
}
