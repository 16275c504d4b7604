import type { Summary } from "@handrail/client";
import { useRef, useState, type KeyboardEvent } from "react";
import { escapeInvisible } from "../format";
import { ActionButton } from "../components/ActionButton";
import { Form, submitOnEnter } from "../components/Forms";
import { ErrorMessage } from "../components/States";
import { useExclusiveMutation, useSession } from "../session";
import type { TranscriptModel } from "./transcriptModel";
import { useCommandQueue, type TerminalEntry } from "./useCommandQueue";

/**
 * Lets the user type into the agent's shell during a takeover. Each command is checked and recorded
 * in the same way as the agent's commands.
 */
export function Terminal(props: {
  summary: Summary;
  transcript: TranscriptModel;
  hasControl: boolean;
}) {
  const { summary, transcript, hasControl } = props;
  const { client } = useSession();
  const queue = useCommandQueue(summary, transcript, hasControl);
  const [draft, setDraft] = useState<TerminalEntry>({ text: "", isInput: false });
  const history = useRef({ texts: [] as string[], at: 0 });
  const interrupt = useExclusiveMutation(() => client.post(summary.id, "interrupt", {}));

  // Whether a line is a command or input to a program is fixed when the user starts typing it.
  const isInput = draft.text ? draft.isInput : transcript.commandIsRunning;
  const write = (text: string) => setDraft({ text, isInput });
  const recall = (step: number) => {
    const past = history.current;
    past.at = Math.max(0, Math.min(past.texts.length, past.at + step));
    write(past.texts[past.at] ?? "");
  };
  const enter = () => {
    if (!draft.text.trim() && !isInput) return;
    history.current.at = history.current.texts.push(draft.text);
    queue.add({ text: draft.text, isInput });
    write("");
  };
  const stop = () => {
    queue.stop();
    if (queue.busy) interrupt.mutate();
    else if (transcript.commandIsRunning) queue.add({ text: "C-c", isInput: true });
  };
  const onKeyDown = (event: KeyboardEvent<HTMLTextAreaElement>) => {
    const { selectionStart, selectionEnd, value } = event.currentTarget;
    const { texts, at } = history.current;
    const mayRecall = !value.includes("\n") || value === texts[at];
    if (event.key === "ArrowUp" && mayRecall) recall(-1);
    else if (event.key === "ArrowDown" && mayRecall) recall(1);
    else if (event.key === "c" && event.ctrlKey && selectionStart === selectionEnd) stop();
    else return submitOnEnter(event);
    event.preventDefault();
  };
  const mayRetry = hasControl && queue.notRun[0]?.isInput === transcript.commandIsRunning;

  return (
    <>
      {queue.notRun.length > 0 && (
        <section className="queued" aria-label="Not run">
          <small>These were not run, because what came before them did not complete.</small>
          <EntryList entries={queue.notRun} />
          <div className="row">
            <ActionButton disabled={!mayRetry} onClick={queue.retry}>
              Run them now
            </ActionButton>
            <ActionButton onClick={queue.discard}>Discard them</ActionButton>
          </div>
        </section>
      )}
      {queue.waiting.length > 0 && (
        <section className="queued" aria-label="Waiting to run">
          <small>These run next, in order. Ctrl-C holds them back.</small>
          <EntryList entries={queue.waiting} />
        </section>
      )}
      {hasControl && (
        <Form className="composer terminal" onValues={enter}>
          <b aria-hidden>{isInput ? "input>" : "$"}</b>
          <textarea
            aria-label="Command"
            rows={1}
            autoCapitalize="off"
            autoComplete="off"
            autoCorrect="off"
            spellCheck={false}
            autoFocus
            value={draft.text}
            onChange={(event) => write(event.target.value)}
            onKeyDown={onKeyDown}
          />
          <ActionButton>Run</ActionButton>
        </Form>
      )}
      <ErrorMessage error={queue.error ?? interrupt.error} />
    </>
  );
}

function EntryList({ entries }: { entries: TerminalEntry[] }) {
  return entries.map(({ text, isInput }, n) => (
    <pre key={n}>
      {isInput ? "input>" : "$"} {escapeInvisible(text)}
    </pre>
  ));
}
