import type { Summary } from "@handrail/client";
import { Circle, CircleCheck, CircleDot } from "lucide-react";
import { Link, useLocation } from "wouter";
import { formatDuration, formatCost, downloadBlob, compactNumber } from "../format";
import { ActionButton } from "../components/ActionButton";
import { StatusBadge } from "../components/Badge";
import { useConfirm } from "../components/Confirmation";
import { Secrets } from "../components/Secrets";
import { ErrorMessage } from "../components/States";
import {
  conversationParams,
  titleOf,
  useConversations,
  useSession,
  useSharedMutation,
} from "../session";
import { Portals } from "./Portals";
import type { TranscriptModel } from "./transcriptModel";

const PLAN_ICONS = { todo: Circle, in_progress: CircleDot, done: CircleCheck };

/** The side pane with a conversation's plan, sub-agents, costs, settings and secrets. */
export function Overview({
  summary,
  transcript,
}: {
  summary: Summary;
  transcript: TranscriptModel;
}) {
  const { client, site, by, mayOperate } = useSession();
  const [, navigate] = useLocation();
  const { id, cost, plan = [], children = [] } = summary;
  const { settings, requestTokens } = transcript;
  const profile = site.profiles.find((each) => each.name === summary.model);
  const contextWindow = settings.context_window ?? profile?.context_window;
  const mutation = useSharedMutation();
  const confirm = useConfirm();
  const download = async () => {
    const options = { ...conversationParams(id), parseAs: "blob" } as const;
    const { data } = await client.api.GET("/api/v1/conversations/{id}/export", options);
    downloadBlob(data!, `${id}.handrail.zip`);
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
    navigate("/");
  };
  const facts = {
    Cost:
      formatCost(cost, summary.unpriced_tokens) +
      (settings.max_cost ? ` of $${settings.max_cost}` : ""),
    Tokens: `${compactNumber(cost.input_tokens ?? 0)} in, ${compactNumber(cost.output_tokens ?? 0)} out`,
    Context: `${compactNumber(requestTokens)}${contextWindow ? ` of ${compactNumber(contextWindow)}` : ""} tokens`,
    Worked: formatDuration(summary.seconds ?? 0),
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
              const Icon = PLAN_ICONS[status];
              return (
                <li key={n} className={status}>
                  <Icon aria-label={status.replace("_", " ")} /> {title}
                </li>
              );
            })}
          </ul>
        </section>
      )}
      {children.length > 0 && (
        <section>
          <h2>Sub-agents</h2>
          <SubagentTree parent={id} />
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
                {name === "Context" && contextWindow && (
                  <meter aria-label="Context in use" value={requestTokens} max={contextWindow} />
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
        <Secrets id={id} names={[...transcript.secrets]} />
      </section>
      <fieldset className="row" disabled={mutation.isPending}>
        <ActionButton onClick={() => mutation.mutate(download)}>Export</ActionButton>
        {site.role === "admin" && !summary.parent && (
          <ActionButton onClick={() => mutation.mutate(remove)}>Delete</ActionButton>
        )}
      </fieldset>
      <ErrorMessage error={mutation.error} />
    </>
  );
}

function SubagentTree({ parent }: { parent: string }) {
  const children = useConversations({ parent }).data?.conversations ?? [];
  return children.length ? (
    <ul className="family">
      {children.toReversed().map((child) => (
        <li key={child.id}>
          <Link className="child" href={`/c/${child.id}`}>
            <StatusBadge status={child.status} /> <span>{titleOf(child)}</span>
          </Link>
          <SubagentTree parent={child.id} />
        </li>
      ))}
    </ul>
  ) : null;
}
