/** Turns the events that counted into what a person reads. What counts is the gateway's word. */

import type { Known, Payloads, Schemas } from "@handrail/client";
import { count, duration, short, visible } from "../format";
import type { Tone } from "../parts/Badge";

const NAMES_IN_A_NOTE = 8;

export interface Deed {
  type: "deed";
  call: Schemas["Call"];
  /** Of the event that made the call. */
  seq: number;
  by?: string;
  verdict?: Schemas["Verdict"];
  approval?: Schemas["Approval"];
  started?: boolean;
  result?: Schemas["Observation"];
  /** Things moved on before it started. */
  passed?: boolean;
  children?: Record<string, Schemas["Child"]>;
}

export type Item =
  | Deed
  | { type: "message"; seq: number; text: string; images: Schemas["Image"][] }
  | { type: "reply"; text: string }
  | { type: "note"; text: string; tone: Tone };

export class Story {
  /** An item is replaced and never changed, so that only what is new is drawn again. */
  items: Item[] = [];
  events: Known[] = [];
  /** For each model reply, its place in `events`. */
  replies: number[] = [];
  settings: Partial<Payloads["user.created"]> = {};
  secrets = new Set<string>();
  requestTokens = 0;
  checkpoints = 0;
  /** A command has come back as still running, so the terminal takes input for it. */
  commandIsRunning = false;
  /** The log has lost events, and nobody has accepted that yet. */
  lostEvents = false;
  private deeds = new Map<string, number>();
  private open: string[] = [];

  /** The steps of an inherited history come before its own. */
  get firstStep(): number {
    return this.settings.heritage?.steps ?? 0;
  }

  deed(id: string): Deed | undefined {
    const place = this.deeds.get(id);
    return place === undefined ? undefined : (this.items[place] as Deed);
  }

  /** As it stood when that step had all its results. */
  upTo(step: number): Story {
    const past = new Story();
    const own = step - this.firstStep;
    for (const event of this.events.slice(0, this.replies[own])) {
      const movesOn = event.name === "user.message" || event.name === "user.takeover";
      if (movesOn && own > 0 && past.replies.length === own && past.hasAllResults) break;
      past.add(event);
    }
    return past;
  }

  private get hasAllResults(): boolean {
    const deeds = this.open.map((id) => this.items[this.deeds.get(id)!] as Deed);
    return deeds.every(({ call, result }) => result || call.tool === "network");
  }

  add(event: Known) {
    this.events.push(event);
    switch (event.name) {
      case "user.created":
      case "parent.created":
      case "user.settings":
      case "parent.settings":
        this.settings = { ...this.settings, ...event.payload };
        break;
      case "user.message":
      case "parent.message":
        this.items.push({ type: "message", seq: event.seq, images: [], ...event.payload });
        break;
      case "user.secret":
      case "parent.secret":
        this.secrets[event.payload.sealed || event.payload.lookup ? "add" : "delete"](
          event.payload.name,
        );
        break;
      case "agent.message":
      case "agent.action": {
        const unheard = this.takeUnheard(event.parent_event_id);
        this.passOver();
        this.replies.push(this.events.length - 1);
        this.requestTokens = event.payload.request_tokens || (event.cost?.input_tokens ?? 0);
        if (event.payload.text?.trim())
          this.items.push({ type: "reply", text: event.payload.text });
        if (event.name === "agent.action") event.payload.calls.forEach((call) => this.begin(call));
        unheard.forEach((item) => this.append(item));
        break;
      }
      case "agent.routine":
        this.begin(event.payload.call);
        break;
      case "user.action":
        this.begin(event.payload, event.payload.by);
        break;
      case "runtime.connection": {
        const { action_id, ...where } = event.payload;
        this.begin({ action_id, tool: "network", arguments: where });
        break;
      }
      case "security.verdict":
        this.amend(event.payload.action_id, () => ({ verdict: event.payload }));
        break;
      case "user.approval":
      case "parent.approval": {
        const { action_id, arguments: edited } = event.payload;
        const asked = this.amend(action_id, () => ({ approval: event.payload }));
        if (asked && edited)
          this.begin({ ...asked.call, action_id: event.event_id, arguments: edited });
        break;
      }
      case "runtime.started":
        this.amend(event.payload.action_id, () => ({ started: true }));
        break;
      case "runtime.observation": {
        const deed = this.amend(event.payload.action_id, () => ({ result: event.payload }));
        if (deed?.started && deed.call.tool === "terminal") this.noteTerminalResult(deed);
        break;
      }
      case "runtime.stopped":
        this.commandIsRunning = false;
        break;
      case "runtime.rewound":
        this.checkpoints++;
        this.commandIsRunning = false;
        break;
      case "persister.lost":
        this.lostEvents = true;
        break;
      case "user.resume":
      case "parent.resume":
        this.lostEvents = false;
        break;
      case "runtime.child":
        this.amend(event.payload.action_id, ({ children }) => ({
          children: { ...children, [event.payload.conversation]: event.payload },
        }));
        break;
      case "runtime.checkpoint":
        this.checkpoints++;
        break;
      case "user.interrupt":
      case "parent.interrupt":
      case "user.takeover":
        this.passOver();
    }
    const [text, tone = "plain"] = noteFor(event) ?? [];
    if (text) this.items.push({ type: "note", text, tone });
  }

  /**
   * Removes the items from the first message that the model had not seen, so that its reply can
   * go above them. A reply's parent is the last event that the request was built from.
   */
  private takeUnheard(parent?: string | null): Item[] {
    const seen = parent && this.events.findLast((each) => each.event_id === parent)?.seq;
    if (!seen) return [];
    let first = this.items.length;
    for (let place = first - 1; place >= 0; place--) {
      const item = this.items[place]!;
      if ("seq" in item && item.seq <= seen) break;
      if (item.type === "message") first = place;
    }
    return this.items.splice(first);
  }

  private noteTerminalResult({ call, result }: Deed) {
    const isInput = typeof call.arguments !== "string" && call.arguments.is_input;
    // A command fails to start while another runs. Input fails when no command is left to read it.
    if (result!.outcome === "failed" && !isInput) return;
    this.commandIsRunning = result!.outcome === "running";
  }

  private append(item: Item) {
    if (item.type === "deed") this.deeds.set(item.call.action_id, this.items.length);
    this.items.push(item);
  }

  private begin(call: Schemas["Call"], by?: string) {
    this.append({ type: "deed", call, by, seq: this.events.at(-1)!.seq });
    this.open.push(call.action_id);
  }

  private amend(id: string, change: (deed: Deed) => Partial<Deed>): Deed | undefined {
    const place = this.deeds.get(id);
    if (place === undefined) return;
    const deed = this.items[place] as Deed;
    return (this.items[place] = { ...deed, ...change(deed) });
  }

  private passOver() {
    for (const id of this.open.splice(0)) this.amend(id, ({ started }) => ({ passed: !started }));
  }
}

function listing(title: string, names: string[] = [], total = names.length): string {
  if (!names.length) return "";
  const shown = names.slice(0, NAMES_IN_A_NOTE);
  const more = total > shown.length ? ` and ${total - shown.length} more` : "";
  return `${title}: ${visible(shown.join(", "))}${more}.`;
}

function noteFor({ name, payload, actor }: Known): [string | undefined, Tone?] | undefined {
  switch (name) {
    case "user.pause":
      return ["Paused."];
    case "user.interrupt":
      return ["Interrupted."];
    case "user.resume":
      if (payload.accept_loss) return ["The loss of events was accepted.", "warn"];
      return [payload.hold ? undefined : "Resumed."];
    case "user.settings":
      return [
        `Changed: ${Object.entries(payload)
          .map(([k, v]) => `${k} = ${v}`)
          .join(", ")}.`,
      ];
    case "user.takeover":
      return [`${payload.by} took over.`, "warn"];
    case "user.release":
      return [`${payload.by} gave control back. ${payload.note ?? ""}`, "warn"];
    case "user.portal":
      return [
        `${payload.by} asked for ${payload.port ? `port ${payload.port}` : `the ${payload.to}`}.`,
      ];
    case "runtime.rewound": {
      const sentences = [
        `Rewound, with ${count(payload.file_count ?? 0, "file")} put back or removed.`,
        listing("Changes that were kept", payload.kept, payload.kept_count),
        listing(
          "Not protected, so left as they are",
          payload.unprotected,
          payload.unprotected_count,
        ),
      ];
      return [sentences.filter(Boolean).join(" "), "warn"];
    }
    case "runtime.stopped":
      return ["The command that was still running has been stopped."];
    case "agent.downtime":
    case "security.downtime":
    case "runtime.downtime":
      return [
        `The ${actor} service was away for ${duration(payload.seconds)}. That does not count as working time.`,
      ];
    case "persister.lost": {
      const whose = payload.sub_agent ? `the sub-agent ${payload.sub_agent}` : "this conversation";
      const lost = `The log lost ${count(payload.count, "event")} of ${whose} here.`;
      const started = listing("Calls that had started", payload.started);
      return [`${lost} ${started}`.trim(), "bad"];
    }
    case "agent.nudge":
      return [`Nudged the agent: ${payload.text}`, "warn"];
    case "agent.adaptation":
      return [payload.reason, "warn"];
    case "agent.condensation": {
      const [from, to] = [payload.tokens_before, payload.tokens_after].map((n) => short(n ?? 0));
      if (!payload.trimmed) return [`Shortened what the model sees, from ${from} tokens to ${to}.`];
      return [`Condensed the steps up to ${payload.trimmed}, from ${from} tokens to ${to}.`];
    }
    case "runtime.guidance":
      return [payload.warnings?.join(" "), "warn"];
    case "runtime.checkpoint":
      return [payload.problem && `No checkpoint: ${payload.problem}.`, "warn"];
    case "runtime.restored":
      return [payload.note, "warn"];
    case "runtime.placed":
      return [payload.problem ? `Not uploaded: ${payload.problem}` : `Uploaded ${payload.path}.`];
    case "evaluator.score":
      if (payload.passed === null) return [`${payload.task} was handed in, ungraded.`];
      return payload.passed ? [`Passed ${payload.task}.`] : [`Failed ${payload.task}.`, "warn"];
    case "agent.queued":
    case "security.queued":
    case "runtime.queued":
      return [`Queued: every ${actor} replica is full.`];
    case "agent.error":
    case "security.error":
    case "runtime.error":
      return [payload.message, "bad"];
  }
}
