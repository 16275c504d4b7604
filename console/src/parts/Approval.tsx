import type { Orders, Schemas } from "@handrail/client";
import { Check, ShieldAlert, X } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { visible } from "../format";
import { useAct, useSession } from "../session";
import { ActionButton } from "./ActionButton";
import { describe } from "./calls";
import { Field, Form } from "./Forms";
import { Risks } from "./Risks";
import { Problem } from "./States";
import { Reason } from "./Text";

type Answer = Omit<Orders["approval"], "action_id">;

const NOT_EDITABLE = ["network", "portal"];

/** Nothing of the call is folded away here, as somebody is to answer for all of it. */
export function Approval({ id, action }: { id: string; action: Schemas["PendingAction"] }) {
  const { client, mayOperate, by } = useSession();
  const [doing, setDoing] = useState<"edit" | "reject">();
  const answer = useAct(async (how: () => Answer) =>
    client.post(id, "approval", { action_id: action.action_id, by, ...how() }),
  );
  const { label, headline, rest } = describe(action);
  const given = action.arguments as Record<string, unknown>;
  const isCommand = action.tool === "terminal" && typeof given.command === "string";
  const edited = (text: string) => (isCommand ? { ...given, command: text } : JSON.parse(text));
  const risky = new Set(action.risks?.map(({ line }) => line));
  const off = answer.isPending || answer.isSuccess;

  return (
    <section className="approval" aria-label="Needs approval">
      <p className="why">
        <ShieldAlert />
        <span>
          <strong>{action.risk} risk:</strong> <Reason text={action.reason} />
          {action.conversation && (
            <>
              {" "}
              Asked by <Link href={`/c/${action.conversation}`}>a sub-agent</Link>.
            </>
          )}
        </span>
      </p>
      <Risks call={action} risks={action.risks} />
      <pre className="whole">
        <b>{visible(label)}</b>{" "}
        {headline.split("\n").map((line, n, all) => (
          <span key={n} className={all.length > 1 && risky.has(n + 1) ? "risky" : undefined}>
            {n > 0 && "\n"}
            {visible(line)}
          </span>
        ))}
        {rest.map(([name, value]) => (
          <span key={name}>
            {"\n"}
            <b>{visible(name)}</b> {visible(value)}
          </span>
        ))}
      </pre>
      {mayOperate && !doing && (
        <fieldset className="row" disabled={off}>
          <ActionButton
            className="primary"
            onClick={() => answer.mutate(() => ({ approved: true }))}
          >
            <Check /> Approve
          </ActionButton>
          <ActionButton onClick={() => setDoing("reject")}>
            <X /> Reject
          </ActionButton>
          <ActionButton
            className="quiet"
            onClick={() => answer.mutate(() => ({ approved: true, scope: "conversation" }))}
          >
            Always in this conversation
          </ActionButton>
          {!NOT_EDITABLE.includes(action.tool) && !action.conversation && (
            <ActionButton className="quiet" onClick={() => setDoing("edit")}>
              Edit
            </ActionButton>
          )}
        </fieldset>
      )}
      {doing && (
        <Form
          className="stack"
          onValues={({ text = "" }) =>
            answer.mutate(() =>
              doing === "edit"
                ? { approved: true, arguments: edited(text) }
                : { approved: false, reason: text },
            )
          }
        >
          {doing === "edit" ? (
            <Field label={`${isCommand ? "Command" : "Arguments, as JSON"}, to be judged anew`}>
              <textarea
                name="text"
                className="code"
                defaultValue={isCommand ? headline : JSON.stringify(given, null, 1)}
                autoFocus
              />
            </Field>
          ) : (
            <Field label="Tell the agent why, if you like">
              <input name="text" autoFocus />
            </Field>
          )}
          <fieldset className="row" disabled={off}>
            <ActionButton className="primary">
              {doing === "edit" ? "Approve this" : "Reject it"}
            </ActionButton>
            <ActionButton onClick={() => setDoing(undefined)}>Back</ActionButton>
          </fieldset>
        </Form>
      )}
      <Problem error={answer.error} />
    </section>
  );
}
