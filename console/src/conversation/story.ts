/** Turns the events that counted into what a person reads. What counts is the gateway's word. */

import type { Known, Payloads, Schemas } from "@handrail/client";
import { count, short } from "../format";
import type { Tone } from "../parts/Badge";

export interface Deed {
  type: "deed";
  call: Schemas["Call"];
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
  | { type: "message"; text: string; images: Schemas["Image"][] }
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
  private deeds = new Map<string, number>();
  private open: string[] = [];

  /** The steps of an inherited history come before its own. */
  get firstStep(): number {
    return this.settings.heritage?.steps ?? 0;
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
        this.items.push({ type: "message", images: [], ...event.payload });
        break;
      case "user.secret":
      case "parent.secret":
        this.secrets[event.payload.sealed || event.payload.lookup ? "add" : "delete"](
          event.payload.name,
        );
        break;
      case "agent.message":
      case "agent.action":
        this.passOver();
        this.replies.push(this.events.length - 1);
        this.requestTokens = event.payload.request_tokens || (event.cost?.input_tokens ?? 0);
        if (event.payload.text?.trim())
          this.items.push({ type: "reply", text: event.payload.text });
        if (event.name === "agent.action") event.payload.calls.forEach((call) => this.begin(call));
        break;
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
      case "runtime.observation":
        this.amend(event.payload.action_id, () => ({ result: event.payload }));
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

  private begin(call: Schemas["Call"], by?: string) {
    this.deeds.set(call.action_id, this.items.push({ type: "deed", call, by }) - 1);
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

function noteFor({ name, payload, actor }: Known): [string | undefined, Tone?] | undefined {
  switch (name) {
    case "user.pause":
      return ["Paused."];
    case "user.interrupt":
      return ["Interrupted."];
    case "user.resume":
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
    case "runtime.rewound":
      return [`Rewound, with ${count(payload.file_count ?? 0, "file")} put back.`, "warn"];
    case "agent.nudge":
      return [`Nudged the agent: ${payload.text}`, "warn"];
    case "agent.adaptation":
      return [payload.reason, "warn"];
    case "agent.condensation": {
      const [from, to] = [payload.tokens_before, payload.tokens_after].map((n) => short(n ?? 0));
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
