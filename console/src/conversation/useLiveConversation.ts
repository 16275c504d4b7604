import { known, type HandrailError, type Summary } from "@handrail/client";
import { useEffect, useState } from "react";
import { useSession } from "../session";
import { TranscriptModel } from "./transcriptModel";

const RENDER_DELAY_MS = 40;
const SUMMARY_WAIT_MS = 2000;
const OUTPUT_CHARS = 20_000;

export interface LiveConversation {
  transcript: TranscriptModel;
  /** The summary is absent until the whole log has arrived. */
  summary?: Summary;
  connected: boolean;
  error?: HandrailError;
  /** The text so far of the reply that the model is writing. */
  draft: string;
  /** The number of items that the transcript had when that reply began. */
  draftIndex: number;
  /** A status line that says what a service is waiting for. */
  notice: string;
  /** The latest output of the command that is running. */
  output: { action: string; text: string };
}

/** Follows a conversation's stream, and batches its updates into renders. */
export function useLiveConversation(id: string): LiveConversation {
  const { client } = useSession();
  const [state, setState] = useState(initialState);
  useEffect(() => {
    const live = initialState();
    let timer: number | undefined;
    let drafting = "";
    const change = (changes: Partial<LiveConversation>) => {
      Object.assign(live, changes);
      timer ??= setTimeout(() => ((timer = undefined), setState({ ...live })), RENDER_DELAY_MS);
    };
    const stop = client.watch(id, {
      connected: (connected) => change({ connected }),
      ended: (error) => change({ error }),
      summary: (summary) =>
        change(summary.status === "running" ? { summary } : { summary, draft: "" }),
      event(raw) {
        const event = known(raw);
        if (event?.name === "user.delete") client.summary(id).catch((error) => change({ error }));
        if (event) live.transcript.add(event);
        const replied = raw.actor === "agent" && ["action", "message"].includes(raw.kind);
        // A streamed fragment can arrive after the event with the complete reply, and is then
        // ignored.
        if (replied) drafting = `done think:${raw.payload?.turn}`;
        change(replied ? { draft: "", notice: "" } : { notice: "" });
      },
      frame({ type, work, text }) {
        if (type === "text" && drafting !== `done ${work}`) {
          if (drafting !== work || !live.draft) live.draftIndex = live.transcript.items.length;
          change({ draft: (drafting === work ? live.draft : "") + text, notice: "" });
          drafting = work;
        } else if (type === "output") {
          const action = work.replace("execute:", "");
          const before = live.output.action === action ? live.output.text : "";
          change({ output: { action, text: (before + text).slice(-OUTPUT_CHARS) } });
        } else if (type === "retry") change({ draft: "", notice: text });
        else if (type === "status") change({ notice: text });
      },
    });
    // The stream sends no summary if the gateway cannot read the log. An HTTP request gets the
    // reason.
    const diagnosisTimer = setTimeout(() => {
      if (live.summary || live.transcript.events.length) return;
      client.summary(id).catch((error: HandrailError) => {
        if (error.status === 500 || !error.passing) change({ error });
      });
    }, SUMMARY_WAIT_MS);
    return () => (stop(), clearTimeout(timer), clearTimeout(diagnosisTimer));
  }, [client, id]);
  return state;
}

function initialState(): LiveConversation {
  const output = { action: "", text: "" };
  return {
    transcript: new TranscriptModel(),
    connected: true,
    draft: "",
    draftIndex: 0,
    notice: "",
    output,
  };
}
