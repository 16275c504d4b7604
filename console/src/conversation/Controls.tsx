import type { Summary } from "@handrail/client";
import { Hand, Pause, Play, Square, Undo } from "lucide-react";
import { ActionButton } from "../components/ActionButton";
import { useConfirm } from "../components/Confirmation";
import { ErrorMessage } from "../components/States";
import { useSession, type Session, useSharedMutation } from "../session";

export const userHasControl = ({ by, site }: Session, summary: Summary) =>
  summary.holder === `${by} (key ${site.key_id})`;

/** The buttons that pause, resume, interrupt, take over and release a conversation. */
export function Controls({ summary, lostEvents }: { summary: Summary; lostEvents: boolean }) {
  const session = useSession();
  const { client, by } = session;
  const { id, status, holder } = summary;
  const mutation = useSharedMutation();
  const post = (kind: "pause" | "resume" | "interrupt") => () =>
    mutation.mutate(() => client.post(id, kind, {}));
  const confirm = useConfirm();
  const takeOver = async () => {
    const question = {
      title: "Take control from somebody else?",
      detail: `${holder} has control, and will lose it.`,
      answers: { yes: "Take control" },
    };
    if (holder && !(await confirm(question))) return;
    await client.post(id, "takeover", { by, force: Boolean(holder) });
  };
  const acceptLoss = async () => {
    const question = {
      title: "Go on without the lost events?",
      detail:
        "More may have run than the transcript shows, and the agent may do it again. " +
        "Check the workspace first.",
      answers: { yes: "Accept the loss and resume" },
    };
    if (await confirm(question)) await client.post(id, "resume", { accept_loss: true });
  };
  const isActive = ["running", "queued", "waiting_for_confirmation"].includes(status);

  return (
    <>
      <fieldset className="row controls" disabled={mutation.isPending}>
        {isActive && !holder && (
          <ActionButton onClick={post("pause")}>
            <Pause /> Pause
          </ActionButton>
        )}
        {["paused", "stuck", "error"].includes(status) && (
          <ActionButton onClick={lostEvents ? () => mutation.mutate(acceptLoss) : post("resume")}>
            <Play /> Resume
          </ActionButton>
        )}
        {(isActive || holder) && (
          <ActionButton onClick={post("interrupt")}>
            <Square /> Interrupt
          </ActionButton>
        )}
        {userHasControl(session, summary) ? (
          <ActionButton
            key="release"
            className="primary"
            onClick={() => mutation.mutate(() => client.post(id, "release", { by }))}
          >
            <Undo /> Give back
          </ActionButton>
        ) : (
          <ActionButton key="takeover" onClick={() => mutation.mutate(takeOver)}>
            <Hand /> Take over
          </ActionButton>
        )}
      </fieldset>
      <ErrorMessage error={mutation.error} />
    </>
  );
}
