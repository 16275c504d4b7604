"""Formats tool calls, results and totals for a terminal. It does no I/O."""

import json
from typing import Any

from rich.text import Text

from handrail._cli.render.escapes import printable
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import (
    BenchmarkScorePayload,
    ConversationTakeoverPayload,
    EventPayload,
    HistoryCondensationPayload,
    LearnedModelLimitsPayload,
    ModelReplyToolCallRecord,
    ObservationPayload,
    ProjectInstructionsPayload,
    RewindCompletedPayload,
    RewindRequestPayload,
    StuckAgentReminderPayload,
    SubagentProgressPayload,
    UploadWrittenToWorkspacePayload,
    UserControlReleasedPayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.rpc.rewinds import name_some
from handrail_schemas.tools import (
    AdvanceExternalAgentAction,
    CloneRepositorySystemAction,
    RunHooksSystemAction,
    display_of,
    tool_names,
)

CALL_LINES = 12
OUTPUT_LINES = 14
DIFF_LINES = 80
LINE_CHARS = 400

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_EDITOR_VERBS = {"str_replace": "edit", "insert": "edit", "undo_edit": "undo"}


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def diff_line(line: str, otherwise: str = "") -> Text:
    return text(line, _DIFF_STYLES.get(line[:1], otherwise))


def call_text(call: ModelReplyToolCallRecord, whole: bool = False) -> Text:
    """Format a tool call. `whole` leaves nothing out, for a person who must approve the call."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    display = display_of(call.tool)
    body: list[Text] = []
    if call.tool == "terminal" and "command" in given:
        sign, rest = "type" if given.get("is_input") else "$", str(given["command"])
        sign = sign if rest else "wait"
    elif call.tool == "file_editor" and "path" in given:
        verb = str(given.get("command"))
        sign, rest = _EDITOR_VERBS.get(verb, verb), str(given["path"])
        for name, mark in (("old_str", "-"), ("new_str", "+"), ("file_text", "+")):
            lines = (
                str(given.get(name)).removesuffix("\n").split("\n")
                if whole and given.get(name)
                else []
            )
            body += [text(f"  {mark}{line}", _DIFF_STYLES[mark]) for line in lines]
    elif call.tool == "network" and given.keys() == {"host", "port"}:
        sign, rest = "connect", f"{given['host']}:{given['port']}"
    elif call.tool == "delegate" and isinstance(tasks := given.get("tasks"), list) and not whole:
        sign, rest = "delegate", f"to {count(len(tasks), 'sub-agent')}"
    elif call.tool == tool_names.server_of(call.tool) and isinstance(given.get("server"), dict):
        sign, rest = "mcp", _server(given["server"], whole)
    elif call.tool == CloneRepositorySystemAction.name and "url" in given:
        sign, rest = "clone", f"{given['url']} {given.get('branch') or ''}".strip()
    elif call.tool == RunHooksSystemAction.name and isinstance(
        commands := given.get("commands"), list
    ):
        setup = given.get("event") == "setup"
        sign = "setup" if setup else f"hook {given.get('event')}"
        rest = "\n".join(map(str, commands)) if whole or not setup else "script"
    elif call.tool == AdvanceExternalAgentAction.name:
        sign, rest = "agent", "is told no" if given.get("refuse") else "goes on"
    elif call.tool == "mcp_tools":
        sign, rest = "mcp", "tools"
    elif call.tool == "task_tracker" and not whole:
        sign, rest = "plan", ""
    elif display.arguments and isinstance(given.get(display.arguments[0]), str):
        sign = display.label or call.tool
        rest = " ".join(str(given[name]) for name in display.arguments if given.get(name))
    else:
        sign, rest = call.tool, json.dumps(call.arguments, ensure_ascii=False)
    lines = rest.split("\n") if whole else clip(rest, CALL_LINES)
    head = text(f"{sign} ", "bold cyan") + text("\n  ".join(lines), "bold not dim default")
    return Text("\n").join([head, *body])


def _server(server: dict[str, Any], whole: bool) -> str:
    if whole:
        return json.dumps(server, ensure_ascii=False)
    args = server.get("args")
    words = [server.get("url") or server.get("command"), *(args if isinstance(args, list) else ())]
    return f"{server.get('name')}: {' '.join(map(str, words))}"


def _is_reported_elsewhere(call: ModelReplyToolCallRecord) -> bool:
    """Whether the tool call's result or the conversation's error says why these hooks blocked."""
    event = isinstance(call.arguments, dict) and call.arguments.get("event")
    return event in ("PreToolUse", "UserPromptSubmit")


def result_text(
    call: ModelReplyToolCallRecord, result: ObservationPayload, whole: bool = False
) -> Text:
    viewed = isinstance(call.arguments, dict) and call.arguments.get("command") == "view"
    if whole and not result.diff:
        rows = [text(line) for line in result.output.splitlines()]
    elif result.diff:
        lines = clip(result.diff.split("\n", 2)[-1], DIFF_LINES)
        rows = [diff_line(line, "dim") for line in lines]
    elif not display_of(call.tool).shows_output and result.outcome == "done":
        rows = []
    elif call.tool == "file_editor" and viewed and result.outcome == "done" and not result.images:
        rows = [text(count(len(result.output.splitlines()), "line"), "dim")]
    else:
        style = "red" if result.outcome == "failed" else "dim"
        rows = [text(line, style) for line in clip(result.output, OUTPUT_LINES)]
    rows += [text(line, "yellow") for note in result.notes for line in clip(note, OUTPUT_LINES)]
    if (
        (ruling := result.ruling)
        and ruling.decision == "block"
        and not _is_reported_elsewhere(call)
    ):
        rows += [text(line, "yellow") for line in clip(ruling.reason, OUTPUT_LINES)]
    if result.outcome == "done" and result.exit_code:
        rows.append(text(f"exit code {result.exit_code}", "red"))
    return Text("\n").join(Text("  ") + row for row in rows)


def event_notice(payload: EventPayload | str) -> tuple[list[str], str]:
    """Return the lines, and their style, for an event that is not one of the agent's steps."""
    match payload:
        case ProjectInstructionsPayload():
            rules = ", ".join(guide.source for guide in payload.guides if guide.always)
            others = sum(not guide.always for guide in payload.guides)
            lines = [rules] if rules else []
            if others:
                lines.append(f"{others:,} more on demand")
            return ([f"Instructions: {'; '.join(lines)}."] if lines else []), "dim"
        case UploadWrittenToWorkspacePayload():
            if payload.problem:
                return [f"Not uploaded: {payload.problem}"], "dim"
            return [f"Uploaded {payload.path}."], "dim"
        case ConversationTakeoverPayload():
            return [f"{payload.by} took over."], "yellow"
        case UserControlReleasedPayload():
            return [f"{payload.by} gave control back. {payload.note}".strip()], "yellow"
        case RewindRequestPayload():
            return [f"Rewinding to event {payload.to}."], "yellow"
        case RewindCompletedPayload():
            return _rewound(payload), "yellow"
        case BenchmarkScorePayload():
            verdict = {True: "Passed", False: "Failed", None: "Handed in"}[payload.passed]
            lines = [f"{verdict} {payload.task}.", *clip(payload.detail, OUTPUT_LINES)]
            return lines, "yellow" if payload.passed is False else "green"
        case StuckAgentReminderPayload():
            return [f"Nudged the agent: {payload.text.partition('. ')[0]}."], "yellow"
        case HistoryCondensationPayload(trimmed=0):
            sizes = f"about {payload.tokens_before:,} tokens to {payload.tokens_after:,}"
            return [f"Shortened long instructions or messages, from {sizes}."], "dim"
        case HistoryCondensationPayload():
            what = "Summarized" if payload.summarized == payload.trimmed else "Shortened"
            sizes = f"about {payload.tokens_before:,} tokens to {payload.tokens_after:,}"
            return [f"{what} the steps up to {payload.trimmed}, from {sizes}."], "dim"
        case LearnedModelLimitsPayload():
            ways = []
            if payload.context_window:
                ways.append(f"a window of {payload.context_window:,} tokens")
            if payload.no_tools:
                ways.append("calls as text")
            if payload.no_images:
                ways.append("no images")
            if payload.no_reasoning_until:
                ways.append("none of its earlier reasoning")
            return [f"{payload.reason}. Going on with {' and '.join(ways)}."], "yellow"
    return [], ""


def clip(words: str, limit: int) -> list[str]:
    lines = words.rstrip("\n").split("\n") if words.strip() else []
    if len(lines) > limit + 1:
        head = limit // 3
        lines[head : head - limit] = [f"… {count(len(lines) - limit, 'more line')}"]
    return [line if len(line) <= LINE_CHARS else line[:LINE_CHARS] + "…" for line in lines]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def price(cost: Cost, unpriced_tokens: int = 0) -> str:
    if cost.usd is None:
        return "unpriced" if cost.input_tokens or cost.output_tokens else "-"
    known = f"${cost.usd:.4f}" if cost.usd < 1 else f"${cost.usd:,.2f}"
    return f"{known} + unpriced" if unpriced_tokens else known


def totals(source: ConversationState | SubagentProgressPayload) -> str:
    steps, cost = source.steps, source.cost
    if not (cost.input_tokens or cost.output_tokens or cost.usd):
        return count(steps, "step")
    tokens = f"{cost.input_tokens:,} tokens in, {cost.output_tokens:,} out"
    return f"{count(steps, 'step')} · {tokens} · {price(cost, source.unpriced_tokens)}"


def _rewound(done: RewindCompletedPayload) -> list[str]:
    lines = ["Rewound."]
    if done.files:
        names = name_some(done.files, done.file_count)
        lines[0] += f" Undid the changes to {count(done.file_count, 'file')}: {names}."
    if done.kept:
        lines.append(f"Kept the other changes to {name_some(done.kept, done.kept_count)}.")
    if done.unprotected:
        names = name_some(done.unprotected, done.unprotected_count)
        lines.append(f"Not protected by checkpoints, so left as they are: {names}.")
    return lines
