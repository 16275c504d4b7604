import type { ReactNode } from "react";

export type Tone = "plain" | "busy" | "good" | "warn" | "bad";

export const STATUSES: Record<string, [string, Tone]> = {
  running: ["Running", "busy"],
  waiting_for_confirmation: ["Needs approval", "warn"],
  taken_over: ["Taken over", "warn"],
  queued: ["Queued", "busy"],
  paused: ["Paused", "plain"],
  idle: ["Idle", "plain"],
  finished: ["Finished", "good"],
  stuck: ["Stuck", "bad"],
  error: ["Error", "bad"],
};

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ReactNode }) {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function StatusBadge({ status }: { status: string }) {
  const [name, tone] = STATUSES[status] ?? [status, "plain"];
  return <Badge tone={tone}>{name}</Badge>;
}
