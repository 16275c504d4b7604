import type { Summary } from "@handrail/client";
import { Hand, Pause, Play, Square, Undo } from "lucide-react";
import { Problem } from "../parts/States";
import { useSession, type Session, useWork } from "../session";

export const holds = ({ by, site }: Session, summary: Summary) =>
  summary.holder === `${by} (key ${site.key_id})`;

export function Controls({ summary }: { summary: Summary }) {
  const session = useSession();
  const { client, by } = session;
  const { id, status, holder } = summary;
  const act = useWork();
  const post = (kind: "pause" | "resume" | "interrupt") => () =>
    act.mutate(() => client.post(id, kind, {}));
  const takeOver = () =>
    (!holder || confirm(`${holder} has control. Take it from them?`)) &&
    act.mutate(() => client.post(id, "takeover", { by, force: Boolean(holder) }));
  const going = ["running", "queued", "waiting_for_confirmation"].includes(status);

  return (
    <>
      <fieldset className="row controls" disabled={act.isPending}>
        {going && !holder && (
          <button onClick={post("pause")}>
            <Pause /> Pause
          </button>
        )}
        {["paused", "stuck", "error"].includes(status) && (
          <button onClick={post("resume")}>
            <Play /> Resume
          </button>
        )}
        {(going || holder) && (
          <button onClick={post("interrupt")}>
            <Square /> Interrupt
          </button>
        )}
        {holds(session, summary) ? (
          <button
            className="primary"
            onClick={() => act.mutate(() => client.post(id, "release", { by }))}
          >
            <Undo /> Give back
          </button>
        ) : (
          <button onClick={takeOver}>
            <Hand /> Take over
          </button>
        )}
      </fieldset>
      <Problem error={act.error} />
    </>
  );
}
