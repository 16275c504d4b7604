import { LoaderCircle } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { count, visible } from "../format";
import { Badge, Status, type Tone } from "../parts/Badge";
import { describe } from "../parts/calls";
import { Picture } from "../parts/Picture";
import { Risks } from "../parts/Risks";
import { Lines, Markdown, Reason } from "../parts/Text";
import type { Deed } from "./story";

/** Their output is for the model, and shows only when the card is opened. */
const TERSE = ["think", "skill", "task_tracker", "recall", "browser", "delegate"];

/** `closed` means that the call has ended or was cancelled, whether or not it has a result. */
export function DeedCard(props: { deed: Deed; output: string; closed: boolean }) {
  const { deed, output, closed } = props;
  const [open, setOpen] = useState(false);
  const { call, verdict, approval, result } = deed;
  const { label, headline, rest } = describe(call);
  const done = result?.outcome === "done";
  if (call.tool === "finish" && done) return <Markdown text={result.output ?? ""} />;

  const terse = done && (TERSE.includes(call.tool) || label === "view" || result.diff);
  const [standing, tone] = standingOf(deed, closed) ?? [];
  return (
    <div className="deed">
      <button className="head" aria-expanded={open} onClick={() => setOpen(!open)}>
        <b>{visible(label.slice(0, 60))}</b>
        <code>{visible(open ? headline : headline.slice(0, 400))}</code>
        {deed.started && !result && !closed && (
          <LoaderCircle className="spin" aria-label="Running" />
        )}
        {standing && <Badge tone={tone}>{standing}</Badge>}
      </button>
      {open &&
        rest.map(([name, value]) => <Lines key={name} text={`${name}: ${value}`} most={30} />)}
      {result?.diff && (
        <Lines text={result.diff.replace(/^--- .*\n\+\+\+ .*\n/, "")} most={30} diff />
      )}
      {result?.output?.trim() && (open || !terse) && <Lines text={result.output} />}
      {!result && output && <Lines text={output} tail />}
      {result?.images?.map((image, n) => (
        <Picture key={n} image={image} alt={`Image from ${call.tool}`} />
      ))}
      {Object.values(deed.children ?? {}).map((child) => (
        <Link key={child.conversation} className="child" href={`/c/${child.conversation}`}>
          <Status status={child.status} /> <span>{child.title || child.agent}</span>
          <small>{count(child.steps ?? 0, "step")}</small>
        </Link>
      ))}
      {[...(result?.notes ?? []), result?.ruling?.reason].filter(Boolean).map((note, n) => (
        <p key={n} className="remark">
          {note}
        </p>
      ))}
      {verdict && (
        <p className="verdict">
          {deed.by && `By ${deed.by} · `}
          {verdict.decision} · {verdict.risk.toLowerCase()} risk · <Reason text={verdict.reason} />
          {open && ` (rule ${verdict.rule})`}
          {approval && ` · ${approval.approved ? "approved" : "rejected"}`}
          {approval?.by && ` by ${approval.by}`}
          {approval?.reason && `: ${approval.reason}`}
        </p>
      )}
      <Risks call={call} risks={verdict?.risks} />
    </div>
  );
}

function standingOf(deed: Deed, closed: boolean): [string, Tone] | undefined {
  const { verdict, approval, result } = deed;
  if (result?.outcome === "done")
    return result.exit_code ? [`exit ${result.exit_code}`, "bad"] : undefined;
  if (result)
    return result.outcome === "running" ? ["still running", "busy"] : [result.outcome, "bad"];
  if (verdict?.decision === "deny") return ["denied", "bad"];
  if (approval?.approved === false) return ["rejected", "bad"];
  if (approval?.arguments) return ["edited", "plain"];
  if ((closed || deed.passed) && deed.call.tool !== "network")
    return deed.started ? ["unknown", "bad"] : ["not run", "plain"];
  if (verdict?.decision === "ask" && !approval) return ["asked", "warn"];
}
