import { known, type HandrailError, type Summary } from "@handrail/client";
import { useEffect, useState } from "react";
import { useSession } from "../session";
import { Story } from "./story";

const DRAW_MS = 40;
const SUMMARY_WAIT_MS = 2000;
const OUTPUT_CHARS = 20_000;

export interface Live {
  story: Story;
  /** Absent until the whole log has come. */
  summary?: Summary;
  connected: boolean;
  error?: HandrailError;
  /** The reply that the model is writing. */
  draft: string;
  /** How many items the story had when that reply began. */
  draftAt: number;
  /** What a service is waiting for. */
  notice: string;
  /** Of the command that is running. */
  output: { action: string; text: string };
}

export function useLive(id: string): Live {
  const { client } = useSession();
  const [shown, show] = useState(fresh);
  useEffect(() => {
    const live = fresh();
    let timer: number | undefined;
    let drafting = "";
    const change = (changes: Partial<Live>) => {
      Object.assign(live, changes);
      timer ??= setTimeout(() => ((timer = undefined), show({ ...live })), DRAW_MS);
    };
    const stop = client.watch(id, {
      connected: (connected) => change({ connected }),
      ended: (error) => change({ error }),
      summary: (summary) =>
        change(summary.status === "running" ? { summary } : { summary, draft: "" }),
      event(raw) {
        const event = known(raw);
        if (event?.name === "user.delete") client.summary(id).catch((error) => change({ error }));
        if (event) live.story.add(event);
        const replied = raw.actor === "agent" && ["action", "message"].includes(raw.kind);
        // A frame can come after the event that holds it whole.
        if (replied) drafting = `done think:${raw.payload?.turn}`;
        change(replied ? { draft: "", notice: "" } : { notice: "" });
      },
      frame({ type, work, text }) {
        if (type === "text" && drafting !== `done ${work}`) {
          if (drafting !== work || !live.draft) live.draftAt = live.story.items.length;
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
    // The stream has no summary for a log that the gateway cannot read. A plain request says why.
    const explain = setTimeout(() => {
      if (live.summary || live.story.events.length) return;
      client.summary(id).catch((error: HandrailError) => {
        if (error.status === 500 || !error.passing) change({ error });
      });
    }, SUMMARY_WAIT_MS);
    return () => (stop(), clearTimeout(timer), clearTimeout(explain));
  }, [client, id]);
  return shown;
}

function fresh(): Live {
  const output = { action: "", text: "" };
  return { story: new Story(), connected: true, draft: "", draftAt: 0, notice: "", output };
}
