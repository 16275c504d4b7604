/**
 * Turns a conversation's events into the items of its transcript.
 *
 * The console does not decide which events are valid. The gateway marks the void ones, and they
 * never reach this module.
 */

import type { Known, Payloads, Schemas } from "@handrail/client";
import { pluralize, formatDuration, compactNumber, escapeInvisible } from "../format";
import type { Tone } from "../components/Badge";

const MAX_NAMES_IN_NOTE = 8;

/** One tool call, with everything that later events have said about it. */
export interface ToolCallItem {
  type: "toolCall";
  call: Schemas["Call"];
  /** The sequence number of the event that made the call. */
  seq: number;
  by?: string;
  verdict?: Schemas["SecurityVerdictPayload"];
  approval?: Schemas["ApprovalDecisionPayload"];
  started?: boolean;
  result?: Schemas["ObservationPayload"];
  /** A later model reply, an interrupt or a takeover came before the call started. */
  skipped?: boolean;
  children?: Record<string, Schemas["SubagentProgressPayload"]>;
}

export type TranscriptItem =
  | ToolCallItem
  | { type: "message"; seq: number; text: string; images: Schemas["Image"][] }
  | { type: "reply"; text: string }
  | { type: "note"; text: string; tone: Tone };

/** The transcript and a few other facts about a conversation, built up one event at a time. */
export class TranscriptModel {
  /** Items are replaced rather than mutated, so React renders only those that have changed. */
  items: TranscriptItem[] = [];
  events: Known[] = [];
  /** The index in `events` of each model reply. */
  replyIndexes: number[] = [];
  settings: Partial<Payloads["user.created"]> = {};
  secrets = new Set<string>();
  requestTokens = 0;
  checkpoints = 0;
  /** A command has come back as still running, so the terminal takes input for it. */
  commandIsRunning = false;
  /** The log has lost events, and nobody has accepted that yet. */
  lostEvents = false;
  private callIndexes = new Map<string, number>();
  private openCallIds: string[] = [];

  /** The number of steps that a fork inherited. Its own steps are numbered after them. */
  get firstStep(): number {
    return this.settings.heritage?.steps ?? 0;
  }

  toolCall(id: string): ToolCallItem | undefined {
    const index = this.callIndexes.get(id);
    return index === undefined ? undefined : (this.items[index] as ToolCallItem);
  }

  /** Returns the transcript as it was when the given step had all its results. */
  atStep(step: number): TranscriptModel {
    const past = new TranscriptModel();
    const ownSteps = step - this.firstStep;
    for (const event of this.events.slice(0, this.replyIndexes[ownSteps])) {
      const isUserInput = event.name === "user.message" || event.name === "user.takeover";
      if (
        isUserInput &&
        ownSteps > 0 &&
        past.replyIndexes.length === ownSteps &&
        past.hasAllResults
      )
        break;
      past.add(event);
    }
    return past;
  }

  private get hasAllResults(): boolean {
    const calls = this.openCallIds.map(
      (id) => this.items[this.callIndexes.get(id)!] as ToolCallItem,
    );
    return calls.every(({ call, result }) => result || call.tool === "network");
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
        const unseenItems = this.takeUnseenItems(event.parent_event_id);
        this.skipUnstartedCalls();
        this.replyIndexes.push(this.events.length - 1);
        this.requestTokens = event.payload.request_tokens || (event.cost?.input_tokens ?? 0);
        if (event.payload.text?.trim())
          this.items.push({ type: "reply", text: event.payload.text });
        if (event.name === "agent.action")
          event.payload.calls.forEach((call) => this.addCall(call));
        unseenItems.forEach((item) => this.append(item));
        break;
      }
      case "agent.routine":
        this.addCall(event.payload.call);
        break;
      case "user.action":
        this.addCall(event.payload, event.payload.by);
        break;
      case "runtime.connection": {
        const { action_id, ...destination } = event.payload;
        this.addCall({ action_id, tool: "network", arguments: destination });
        break;
      }
      case "security.verdict":
        this.updateCall(event.payload.action_id, () => ({ verdict: event.payload }));
        break;
      case "user.approval":
      case "parent.approval": {
        const { action_id, arguments: edited } = event.payload;
        const asked = this.updateCall(action_id, () => ({ approval: event.payload }));
        if (asked && edited)
          this.addCall({ ...asked.call, action_id: event.event_id, arguments: edited });
        break;
      }
      case "runtime.started":
        this.updateCall(event.payload.action_id, () => ({ started: true }));
        break;
      case "runtime.observation": {
        const toolCall = this.updateCall(event.payload.action_id, () => ({
          result: event.payload,
        }));
        if (toolCall?.started && toolCall.call.tool === "terminal")
          this.noteTerminalResult(toolCall);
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
        this.updateCall(event.payload.action_id, ({ children }) => ({
          children: { ...children, [event.payload.conversation]: event.payload },
        }));
        break;
      case "runtime.checkpoint":
        this.checkpoints++;
        break;
      case "user.interrupt":
      case "parent.interrupt":
      case "user.takeover":
        this.skipUnstartedCalls();
    }
    const [text, tone = "plain"] = noteFor(event) ?? [];
    if (text) this.items.push({ type: "note", text, tone });
  }

  /**
   * Removes the items from the first message that the model had not seen, so that its reply can
   * go above them. A reply's parent is the last event that the request was built from.
   */
  private takeUnseenItems(parent?: string | null): TranscriptItem[] {
    const seen = parent && this.events.findLast((each) => each.event_id === parent)?.seq;
    if (!seen) return [];
    let first = this.items.length;
    for (let index = first - 1; index >= 0; index--) {
      const item = this.items[index]!;
      if ("seq" in item && item.seq <= seen) break;
      if (item.type === "message") first = index;
    }
    return this.items.splice(first);
  }

  private noteTerminalResult({ call, result }: ToolCallItem) {
    const isInput = typeof call.arguments !== "string" && call.arguments.is_input;
    // A command fails to start while another runs. Input fails when no command is left to read it.
    if (result!.outcome === "failed" && !isInput) return;
    this.commandIsRunning = result!.outcome === "running";
  }

  private append(item: TranscriptItem) {
    if (item.type === "toolCall") this.callIndexes.set(item.call.action_id, this.items.length);
    this.items.push(item);
  }

  private addCall(call: Schemas["Call"], by?: string) {
    this.append({ type: "toolCall", call, by, seq: this.events.at(-1)!.seq });
    this.openCallIds.push(call.action_id);
  }

  private updateCall(
    id: string,
    change: (toolCall: ToolCallItem) => Partial<ToolCallItem>,
  ): ToolCallItem | undefined {
    const index = this.callIndexes.get(id);
    if (index === undefined) return;
    const toolCall = this.items[index] as ToolCallItem;
    return (this.items[index] = { ...toolCall, ...change(toolCall) });
  }

  private skipUnstartedCalls() {
    for (const id of this.openCallIds.splice(0))
      this.updateCall(id, ({ started }) => ({ skipped: !started }));
  }
}

function describeList(title: string, names: string[] = [], total = names.length): string {
  if (!names.length) return "";
  const shown = names.slice(0, MAX_NAMES_IN_NOTE);
  const more = total > shown.length ? ` and ${total - shown.length} more` : "";
  return `${title}: ${escapeInvisible(shown.join(", "))}${more}.`;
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
        `Rewound, with ${pluralize(payload.file_count ?? 0, "file")} put back or removed.`,
        describeList("Changes that were kept", payload.kept, payload.kept_count),
        describeList(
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
        `The ${actor} service was away for ${formatDuration(payload.seconds)}. That does not count as working time.`,
      ];
    case "persister.lost": {
      const whose = payload.sub_agent ? `the sub-agent ${payload.sub_agent}` : "this conversation";
      const lost = `The log lost ${pluralize(payload.count, "event")} of ${whose} here.`;
      const started = describeList("Calls that had started", payload.started);
      return [`${lost} ${started}`.trim(), "bad"];
    }
    case "agent.nudge":
      return [`Nudged the agent: ${payload.text}`, "warn"];
    case "agent.adaptation":
      return [payload.reason, "warn"];
    case "agent.condensation": {
      const [from, to] = [payload.tokens_before, payload.tokens_after].map((n) =>
        compactNumber(n ?? 0),
      );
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
