/**
 * Sends what a person enters in a takeover, one entry at a time and in order.
 *
 * An entry was typed on the assumption that those before it would complete. If one does not, the
 * rest are set aside as not run. A command is never sent as a program's input, nor the reverse.
 */

import { newId, type HandrailError, type Summary } from "@handrail/client";
import { useEffect, useState } from "react";
import { useSession } from "../session";
import type { TranscriptModel } from "./transcriptModel";

export interface TerminalEntry {
  text: string;
  /** The text is for a command that is still running. */
  isInput: boolean;
}

interface Queue {
  waiting: TerminalEntry[];
  notRun: TerminalEntry[];
  /** The latest call, kept until it has ended. It has a `seq` once it is on the log. */
  sent?: { id: string; seq?: number };
  /** Nothing is sent until the transcript has more events than this. */
  retryAfterEvents?: number;
  error?: Error;
}

const setAside = ({ waiting, notRun, ...rest }: Queue): Queue => ({
  ...rest,
  waiting: [],
  notRun: [...notRun, ...waiting],
});

export function useCommandQueue(
  summary: Summary,
  transcript: TranscriptModel,
  hasControl: boolean,
) {
  const { client, by } = useSession();
  const [queue, update] = useState<Queue>({ waiting: [], notRun: [] });
  // A `delegate` call stays open while its sub-agents are stopped, but does not block commands.
  const busy = (summary.open_actions ?? []).some(
    (id) => transcript.toolCall(id)?.call.tool !== "delegate",
  );

  const send = async (entry: TerminalEntry) => {
    const [id, eventCount] = [newId(), transcript.events.length];
    update((current) => ({
      ...current,
      waiting: current.waiting.slice(1),
      sent: { id },
      error: undefined,
    }));
    try {
      const { seq } = await client.post(summary.id, "action", {
        by,
        action_id: id,
        tool: "terminal",
        arguments: { command: entry.text, ...(entry.isInput && { is_input: true }) },
      });
      update((current) => ({ ...current, sent: { id, seq } }));
    } catch (caught) {
      const error = caught as HandrailError;
      // Hooks can keep a step open after its call has ended.
      const tooEarly = error.reason === "action_open";
      update((current) => {
        const requeued = { ...current, waiting: [entry, ...current.waiting], sent: undefined };
        return tooEarly
          ? { ...requeued, retryAfterEvents: eventCount }
          : setAside({ ...requeued, error });
      });
    }
  };

  useEffect(() => {
    const { sent, waiting, retryAfterEvents = -1 } = queue;
    const [next] = waiting;
    if (next && !hasControl) return update(setAside);
    if (busy) return;
    if (sent) {
      if (sent.seq === undefined || summary.seq < sent.seq) return;
      const outcome = transcript.toolCall(sent.id)?.result?.outcome;
      const succeeded = outcome === "done" || outcome === "running";
      update((current) => ({ ...(succeeded ? current : setAside(current)), sent: undefined }));
    } else if (next && next.isInput !== transcript.commandIsRunning) update(setAside);
    else if (next && transcript.events.length > retryAfterEvents) void send(next);
  });

  return {
    ...queue,
    busy: busy || Boolean(queue.sent),
    add: (entry: TerminalEntry) =>
      update((current) => ({ ...current, waiting: [...current.waiting, entry] })),
    stop: () => update(setAside),
    retry: () =>
      update((current) => ({
        ...current,
        waiting: [...current.waiting, ...current.notRun],
        notRun: [],
      })),
    discard: () => update((current) => ({ ...current, notRun: [], error: undefined })),
  };
}
