import type { Orders, Schemas } from "@handrail/client";
import { Check, ShieldAlert, X } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { escapeInvisible } from "../format";
import { useExclusiveMutation, useSession } from "../session";
import { ActionButton } from "./ActionButton";
import { describeCall } from "./describeCall";
import { Field, Form } from "./Forms";
import { RiskList } from "./RiskList";
import { ErrorMessage } from "./States";
import { VerdictReason } from "./Text";

type Answer = Omit<Orders["approval"], "action_id">;

const NOT_EDITABLE = ["network", "portal"];

/**
 * Asks the user to approve, reject or edit an action. No part of the call is collapsed, because the
 * user is approving all of it.
 */
export function ApprovalCard({ id, action }: { id: string; action: Schemas["PendingAction"] }) {
  const { client, mayOperate, by } = useSession();
  const [mode, setMode] = useState<"edit" | "reject">();
  const answer = useExclusiveMutation(async (buildAnswer: () => Answer) =>
    client.post(id, "approval", { action_id: action.action_id, by, ...buildAnswer() }),
  );
  const { label, headline, rest } = describeCall(action);
  const args = action.arguments as Record<string, unknown>;
  const isCommand = action.tool === "terminal" && typeof args.command === "string";
  const edited = (text: string) => (isCommand ? { ...args, command: text } : JSON.parse(text));
  const risky = new Set(action.risks?.map(({ line }) => line));
  const answered = answer.isPending || answer.isSuccess;

  return (
    <section className="approval" aria-label="Needs approval">
      <p className="why">
        <ShieldAlert />
        <span>
          <strong>{action.risk} risk:</strong> <VerdictReason text={action.reason} />
          {action.conversation && (
            <>
              {" "}
              Asked by <Link href={`/c/${action.conversation}`}>a sub-agent</Link>.
            </>
          )}
        </span>
      </p>
      <RiskList call={action} risks={action.risks} />
      <pre className="whole">
        <b>{escapeInvisible(label)}</b>{" "}
        {headline.split("\n").map((line, n, all) => (
          <span key={n} className={all.length > 1 && risky.has(n + 1) ? "risky" : undefined}>
            {n > 0 && "\n"}
            {escapeInvisible(line)}
          </span>
        ))}
        {rest.map(([name, value]) => (
          <span key={name}>
            {"\n"}
            <b>{escapeInvisible(name)}</b> {escapeInvisible(value)}
          </span>
        ))}
      </pre>
      {mayOperate && !mode && (
        <fieldset className="row" disabled={answered}>
          <ActionButton
            className="primary"
            onClick={() => answer.mutate(() => ({ approved: true }))}
          >
            <Check /> Approve
          </ActionButton>
          <ActionButton onClick={() => setMode("reject")}>
            <X /> Reject
          </ActionButton>
          <ActionButton
            className="quiet"
            onClick={() => answer.mutate(() => ({ approved: true, scope: "conversation" }))}
          >
            Always in this conversation
          </ActionButton>
          {!NOT_EDITABLE.includes(action.tool) && !action.conversation && (
            <ActionButton className="quiet" onClick={() => setMode("edit")}>
              Edit
            </ActionButton>
          )}
        </fieldset>
      )}
      {mode && (
        <Form
          className="stack"
          onValues={({ text = "" }) =>
            answer.mutate(() =>
              mode === "edit"
                ? { approved: true, arguments: edited(text) }
                : { approved: false, reason: text },
            )
          }
        >
          {mode === "edit" ? (
            <Field label={`${isCommand ? "Command" : "Arguments, as JSON"}, to be judged anew`}>
              <textarea
                name="text"
                className="code"
                defaultValue={isCommand ? headline : JSON.stringify(args, null, 1)}
                autoFocus
              />
            </Field>
          ) : (
            <Field label="Tell the agent why, if you like">
              <input name="text" autoFocus />
            </Field>
          )}
          <fieldset className="row" disabled={answered}>
            <ActionButton className="primary">
              {mode === "edit" ? "Approve this" : "Reject it"}
            </ActionButton>
            <ActionButton onClick={() => setMode(undefined)}>Back</ActionButton>
          </fieldset>
        </Form>
      )}
      <ErrorMessage error={answer.error} />
    </section>
  );
}
