import { newId, type Summary } from "@handrail/client";
import { ArrowUp } from "lucide-react";
import { useRef, useState } from "react";
import { Form, useShortcut } from "../parts/Forms";
import { Problem } from "../parts/States";
import { useAct, useSession } from "../session";
import type { Deed, Story } from "./story";

export function Composer({ summary }: { summary: Summary }) {
  const { client } = useSession();
  const [text, setText] = useState("");
  const box = useRef<HTMLTextAreaElement>(null);
  const send = useAct(async (words: string) => {
    await client.post(summary.id, "message", { text: words });
    setText((now) => (now.startsWith(words) ? now.slice(words.length) : now));
  });
  useShortcut("/", () => box.current!.focus());
  const hint = summary.pending.length
    ? "Answer above, or write to cancel it"
    : summary.status === "running"
      ? "Steer the agent"
      : "Message the agent";

  return (
    <>
      <Form
        className="composer"
        onValues={() => text.trim() && !send.isPending && send.mutate(text)}
      >
        <textarea
          ref={box}
          aria-label="Message"
          placeholder={hint}
          rows={1}
          value={text}
          onChange={(event) => setText(event.target.value)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
            event.preventDefault();
            event.currentTarget.form!.requestSubmit();
          }}
        />
        <button className="primary" aria-label="Send" disabled={!text.trim() || send.isPending}>
          <ArrowUp />
        </button>
      </Form>
      <Problem error={send.error} />
    </>
  );
}

/** The agent's own shell, a line at a time. Each is judged and recorded like the agent's. */
export function Terminal({ summary, story }: { summary: Summary; story: Story }) {
  const { client, by } = useSession();
  const [text, setText] = useState("");
  const typed = useRef({ lines: [] as string[], at: 0 });
  const last = story.items.findLast(
    (item): item is Deed => item.type === "deed" && item.call.tool === "terminal",
  );
  const waitsForInput = last?.result?.outcome === "running";
  const busy = Boolean(last?.started && !last.result);
  const run = useAct((command: string) =>
    client.post(summary.id, "action", {
      by,
      action_id: newId(),
      tool: "terminal",
      arguments: waitsForInput ? { command, is_input: true } : { command },
    }),
  );
  const interrupt = useAct(() => client.post(summary.id, "interrupt", {}));
  const recall = (step: number) => {
    const past = typed.current;
    past.at = Math.max(0, Math.min(past.lines.length, past.at + step));
    setText(past.lines[past.at] ?? "");
  };
  const enter = () => {
    if (!text.trim() && !waitsForInput) return;
    typed.current.at = typed.current.lines.push(text);
    setText("");
    run.mutate(text, { onError: () => setText((now) => now || text) });
  };

  return (
    <>
      <Form className="composer terminal" onValues={enter}>
        <b aria-hidden>{waitsForInput ? "input>" : "$"}</b>
        <input
          aria-label="Command"
          autoCapitalize="off"
          autoComplete="off"
          spellCheck={false}
          autoFocus
          value={text}
          onChange={(event) => setText(event.target.value)}
          onKeyDown={(event) => {
            const { selectionStart, selectionEnd } = event.currentTarget;
            if (event.key === "ArrowUp") recall(-1);
            else if (event.key === "ArrowDown") recall(1);
            else if (event.key === "c" && event.ctrlKey && selectionStart === selectionEnd) {
              if (busy) interrupt.mutate();
              else if (waitsForInput) run.mutate("C-c");
            } else return;
            event.preventDefault();
          }}
        />
        <button>Run</button>
      </Form>
      <Problem error={run.error ?? interrupt.error} />
    </>
  );
}
