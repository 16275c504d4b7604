import { LoaderCircle } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { pluralize, escapeInvisible } from "../format";
import { Badge, StatusBadge, type Tone } from "../components/Badge";
import { describeCall } from "../components/describeCall";
import { ImagePreview } from "../components/ImagePreview";
import { RiskList } from "../components/RiskList";
import { CollapsibleText, Markdown, VerdictReason } from "../components/Text";
import type { ToolCallItem } from "./transcriptModel";

/** The output of these tools is meant for the model, so it is shown only in an expanded card. */
const COLLAPSED_TOOLS = ["think", "skill", "task_tracker", "recall", "browser", "delegate"];

/**
 * Shows a tool call with its verdict and result. `closed` means that the call has ended or was
 * cancelled, whether or not it has a result.
 */
export function ToolCallCard(props: { toolCall: ToolCallItem; output: string; closed: boolean }) {
  const { toolCall, output, closed } = props;
  const [open, setOpen] = useState(false);
  const { call, verdict, approval, result } = toolCall;
  const { label, headline, rest } = describeCall(call);
  const done = result?.outcome === "done";
  if (call.tool === "finish" && done) return <Markdown text={result.output ?? ""} />;

  const outputCollapsed =
    done && (COLLAPSED_TOOLS.includes(call.tool) || label === "view" || result.diff);
  const [badgeText, tone] = badgeFor(toolCall, closed) ?? [];
  return (
    <div className="deed">
      <button className="head" aria-expanded={open} onClick={() => setOpen(!open)}>
        <b>{escapeInvisible(label.slice(0, 60))}</b>
        <code>{escapeInvisible(open ? headline : headline.slice(0, 400))}</code>
        {toolCall.started && !result && !closed && (
          <LoaderCircle className="spin" aria-label="Running" />
        )}
        {badgeText && <Badge tone={tone}>{badgeText}</Badge>}
      </button>
      {open &&
        rest.map(([name, value]) => (
          <CollapsibleText key={name} text={`${name}: ${value}`} maxLines={30} />
        ))}
      {result?.diff && (
        <CollapsibleText
          text={result.diff.replace(/^--- .*\n\+\+\+ .*\n/, "")}
          maxLines={30}
          diff
        />
      )}
      {result?.output?.trim() && (open || !outputCollapsed) && (
        <CollapsibleText text={result.output} />
      )}
      {!result && output && <CollapsibleText text={output} tail />}
      {result?.images?.map((image, n) => (
        <ImagePreview key={n} image={image} alt={`Image from ${call.tool}`} />
      ))}
      {Object.values(toolCall.children ?? {}).map((child) => (
        <Link key={child.conversation} className="child" href={`/c/${child.conversation}`}>
          <StatusBadge status={child.status} /> <span>{child.title || child.agent}</span>
          <small>{pluralize(child.steps ?? 0, "step")}</small>
        </Link>
      ))}
      {[...(result?.notes ?? []), result?.ruling?.reason].filter(Boolean).map((note, n) => (
        <p key={n} className="remark">
          {note}
        </p>
      ))}
      {verdict && (
        <p className="verdict">
          {toolCall.by && `By ${toolCall.by} · `}
          {verdict.decision} · {verdict.risk.toLowerCase()} risk ·{" "}
          <VerdictReason text={verdict.reason} />
          {open && ` (rule ${verdict.rule})`}
          {approval && ` · ${approval.approved ? "approved" : "rejected"}`}
          {approval?.by && ` by ${approval.by}`}
          {approval?.reason && `: ${approval.reason}`}
        </p>
      )}
      <RiskList call={call} risks={verdict?.risks} />
    </div>
  );
}

function badgeFor(toolCall: ToolCallItem, closed: boolean): [string, Tone] | undefined {
  const { verdict, approval, result } = toolCall;
  if (result?.outcome === "done")
    return result.exit_code ? [`exit ${result.exit_code}`, "bad"] : undefined;
  if (result)
    return result.outcome === "running" ? ["still running", "busy"] : [result.outcome, "bad"];
  if (verdict?.decision === "deny") return ["denied", "bad"];
  if (approval?.approved === false) return ["rejected", "bad"];
  if (approval?.arguments) return ["edited", "plain"];
  if ((closed || toolCall.skipped) && toolCall.call.tool !== "network")
    return toolCall.started ? ["unknown", "bad"] : ["not run", "plain"];
  if (verdict?.decision === "ask" && !approval) return ["asked", "warn"];
}
