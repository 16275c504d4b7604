"""Translates a conversation's events and live frames into ACP session updates. It does no I/O."""

from collections.abc import Iterator
from typing import Any

from handrail_schemas import tools
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.tools.headlines import headline
from handrail_schemas.tools.results import render

Json = dict[str, Any]

_HIDDEN_TOOLS = ("finish", "task_tracker", tools.AdvanceExternalAgentAction.name)
_STATUSES = {"todo": "pending", "in_progress": "in_progress", "done": "completed"}


class AcpSessionUpdateBuilder:
    """Builds session updates, and remembers which text and tool calls the editor has seen."""

    def __init__(self, state: ConversationState) -> None:
        self._state = state
        self._streamed, self._streamed_turn = "", 0
        self._open: dict[str, ToolCallState] = {}
        self._plan: p.ModelReplyToolCallRecord | None = None
        self._last_text = ""

    def of_frame(self, frame: LiveProgressFrame) -> Iterator[Json]:
        if frame.work != f"think:{self._state.turn}":
            return
        self._turn_to(self._state.turn)
        if frame.type == "text":
            self._streamed += frame.text
            yield chunk(frame.text)
        elif frame.type == "retry":
            self._streamed = ""
            yield chunk(f"{frame.text}\n", "agent_thought")

    def of_event(self, event: Event, include_user_messages: bool) -> Iterator[Json]:
        state, payload = self._state, None if event.void else content(event)
        if isinstance(payload, p.UserMessagePayload) and include_user_messages:
            yield chunk(payload.text, "user_message")
        elif isinstance(payload, p.AgentMessagePayload):
            self._turn_to(payload.turn)
            # Streamed text cannot be taken back, so after a lost frame the whole text is resent.
            intact = payload.text.startswith(self._streamed)
            if rest := payload.text[len(self._streamed) :] if intact else f"\n\n{payload.text}":
                yield chunk(rest)
            self._streamed, self._last_text = "", payload.text
        elif isinstance(payload, p.ActionStartedPayload) and payload.action_id in self._open:
            yield _progress(payload.action_id, "in_progress")
        for action in (*state.actions, *state.connections, *state.subagents.questions):
            if not (action.id in self._open or action.result or action.call.tool in _HIDDEN_TOOLS):
                self._open[action.id] = action
                yield {"sessionUpdate": "tool_call", **self.describe(action.call)}
        yield from self._finished_calls()
        if state.plan is not self._plan:
            self._plan = state.plan
            entries = [
                {"content": item.title, "status": _STATUSES[item.status], "priority": "medium"}
                for item in tools.plan_in(state.plan)
            ]
            yield {"sessionUpdate": "plan", "entries": entries}
        if state.phase == "finished" and state.result not in (None, self._last_text):
            separator = "\n\n" if self._last_text else ""
            yield chunk(separator + str(state.result))
            self._last_text = str(state.result)

    def describe(self, call: p.ModelReplyToolCallRecord) -> Json:
        given = call.arguments if isinstance(call.arguments, dict) else {}
        category = "fetch" if call.tool == "network" else tools.display_of(call.tool).category
        kind = "read" if given.get("command") == "view" else category
        fields: Json = {"toolCallId": call.action_id, "title": headline(call), "kind": kind}
        if call.tool == "file_editor" and isinstance(path := given.get("path"), str):
            assert self._state.settings
            path = path if path.startswith("/") else f"{self._state.settings.workspace}/{path}"
            fields["locations"] = [{"path": path}]
            if isinstance(new := given.get("file_text", given.get("new_str")), str):
                old = str(given["old_str"]) if given.get("old_str") else None
                fields["content"] = [{"type": "diff", "path": path, "oldText": old, "newText": new}]
        return fields | {"status": "pending", "rawInput": call.arguments}

    def _turn_to(self, turn: int) -> None:
        """Forget an earlier turn's streamed text, so that a cut-off reply stays out of the next."""
        if turn != self._streamed_turn:
            self._streamed, self._streamed_turn = "", turn

    def _finished_calls(self) -> Iterator[Json]:
        state = self._state
        current = {
            a.id
            for a in (
                *state.actions,
                *state.suspended_actions,
                *state.connections,
                *state.subagents.questions,
            )
        }
        for id, action in list(self._open.items()):
            if (result := action.result) is None and id in current:
                continue
            del self._open[id]
            if result is None:  # a connection, or a sub-agent's question
                yield _progress(id, "completed" if action.allowed else "failed")
                continue
            worked = result.outcome in ("done", "running") and not result.exit_code
            text = {"type": "content", "content": {"type": "text", "text": _fenced(render(result))}}
            shown = {} if worked and result.diff else {"content": [text]}
            yield _progress(id, "completed" if worked else "failed") | shown


def chunk(text: str, kind: str = "agent_message") -> Json:
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}}


def _progress(id: str, status: str) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status}


def _fenced(text: str) -> str:
    """Wrap text in a code fence, because editors would render a command's output as Markdown."""
    fence = "```"
    while fence in text:
        fence += fence
    return f"{fence}\n{text}\n{fence}"
