import type { Summary } from "@handrail/client";
import { ArrowUp } from "lucide-react";
import { useRef, useState } from "react";
import { ActionButton } from "../components/ActionButton";
import { Form, submitOnEnter, useShortcut } from "../components/Forms";
import { ErrorMessage } from "../components/States";
import { useSession } from "../session";

/** The box in which the user writes a message to the agent. */
export function Composer({ summary }: { summary: Summary }) {
  const { client } = useSession();
  const [text, setText] = useState("");
  const [error, setError] = useState<Error>();
  const box = useRef<HTMLTextAreaElement>(null);
  const unsent = useRef<string[]>([]);
  useShortcut("/", () => box.current!.focus());

  /** Sends messages one at a time, in order. On a failure, the unsent ones return to the box. */
  const send = async () => {
    if (!text.trim()) return;
    setText("");
    setError(undefined);
    const messages = unsent.current;
    if (messages.push(text) > 1) return;
    try {
      for (; messages.length; messages.shift())
        await client.post(summary.id, "message", { text: messages[0]! });
    } catch (caught) {
      const failed = messages.splice(0);
      setText((typed) => [...failed, typed].filter(Boolean).join("\n"));
      setError(caught as Error);
    }
  };
  const hint = summary.pending.length
    ? "Answer above, or write to cancel it"
    : summary.status === "running"
      ? "Steer the agent"
      : "Message the agent";

  return (
    <>
      <Form className="composer" onValues={send}>
        <textarea
          ref={box}
          aria-label="Message"
          placeholder={hint}
          rows={1}
          value={text}
          onChange={(event) => setText(event.target.value)}
          onKeyDown={submitOnEnter}
        />
        <ActionButton className="primary" aria-label="Send" disabled={!text.trim()}>
          <ArrowUp />
        </ActionButton>
      </Form>
      <ErrorMessage error={error} />
    </>
  );
}
