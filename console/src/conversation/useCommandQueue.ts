/**
 * Sends what a person enters in a takeover, one entry at a time and in order.
 *
 * An entry was typed on the assumption that those before it would complete. If one does not, the
 * rest are set aside as not run. A command is never sent as a program's input, nor the reverse.
 */

import { newId, type HandrailError, type Summary } from "@handrail/client";
import { useEffect, useState } from "react";
import { useSession } from "../session";
import type { Story } from "./story";

export interface Entry {
  text: string;
  /** The text is for a command that is still running. */
  isInput: boolean;
}

interface Queue {
  waiting: Entry[];
  notRun: Entry[];
  /** The latest call, until it has ended. It has a `seq` once it is on the log. */
  sent?: { id: string; seq?: number };
  /** Nothing is sent until more events than this have counted. */
  busyAt?: number;
  error?: Error;
}

const setAside = ({ waiting, notRun, ...rest }: Queue): Queue => ({
  ...rest,
  waiting: [],
  notRun: [...notRun, ...waiting],
});

export function useCommandQueue(summary: Summary, story: Story, hasControl: boolean) {
  const { client, by } = useSession();
  const [queue, update] = useState<Queue>({ waiting: [], notRun: [] });
  // A `delegate` call stays open while its sub-agents are stopped, and is in nobody's way.
  const busy = (summary.open_actions ?? []).some((id) => story.deed(id)?.call.tool !== "delegate");

  const send = async (entry: Entry) => {
    const [id, counted] = [newId(), story.events.length];
    update((now) => ({ ...now, waiting: now.waiting.slice(1), sent: { id }, error: undefined }));
    try {
      const { seq } = await client.post(summary.id, "action", {
        by,
        action_id: id,
        tool: "terminal",
        arguments: { command: entry.text, ...(entry.isInput && { is_input: true }) },
      });
      update((now) => ({ ...now, sent: { id, seq } }));
    } catch (caught) {
      const error = caught as HandrailError;
      // Hooks can keep a step open after its call has ended.
      const tooEarly = error.status === 409 && error.message.includes("still open");
      update((now) => {
        const back = { ...now, waiting: [entry, ...now.waiting], sent: undefined };
        return tooEarly ? { ...back, busyAt: counted } : setAside({ ...back, error });
      });
    }
  };

  useEffect(() => {
    const { sent, waiting, busyAt = -1 } = queue;
    const [next] = waiting;
    if (next && !hasControl) return update(setAside);
    if (busy) return;
    if (sent) {
      if (sent.seq === undefined || summary.seq < sent.seq) return;
      const outcome = story.deed(sent.id)?.result?.outcome;
      const went = outcome === "done" || outcome === "running";
      update((now) => ({ ...(went ? now : setAside(now)), sent: undefined }));
    } else if (next && next.isInput !== story.commandIsRunning) update(setAside);
    else if (next && story.events.length > busyAt) void send(next);
  });

  return {
    ...queue,
    busy: busy || Boolean(queue.sent),
    add: (entry: Entry) => update((now) => ({ ...now, waiting: [...now.waiting, entry] })),
    stop: () => update(setAside),
    retry: () =>
      update((now) => ({ ...now, waiting: [...now.waiting, ...now.notRun], notRun: [] })),
    discard: () => update((now) => ({ ...now, notRun: [], error: undefined })),
  };
}
