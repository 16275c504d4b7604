"""Turns the events that counted into messages that a strict provider accepts. Pure.

- Each tool call is followed by exactly one non-empty result, before anything else is said.
- A user's message stands after every reply that was made without it, so the model is never shown
  as having ignored something that it could not have seen.
- Messages are only added at the end, so each request is a prefix of the next, and caches hit.
"""

import json
import re
from typing import Any

from handrail_agent.briefing import notice
from handrail_schemas.events import Event, content
from handrail_schemas.payloads import AgentMessage, Call, Observation, UserMessage
from handrail_schemas.state import Action, State

Message = dict[str, Any]


class History:
    def __init__(self, state: State) -> None:
        self._state = state
        self._messages: list[Message] = []
        self._unheard: list[Message] = []
        self._heard = 0
        self._awaited: list[tuple[str, Action]] = []
        self._call_ids: set[str] = set()

    def see(self, event: Event) -> None:
        """Take in an event that counted, right after it was folded."""
        payload = content(event)
        if self._state.messages > self._heard + len(self._unheard):
            said = (
                payload.text if isinstance(payload, UserMessage) else notice(payload, self._state)
            )
            self._unheard.append({"role": "user", "content": said})
        elif isinstance(payload, AgentMessage):
            newly_heard, self._heard = payload.heard - self._heard, payload.heard
            self._messages += self._unheard[:newly_heard]
            del self._unheard[:newly_heard]
            self._awaited = [(self._call_id(action.call), action) for action in self._state.actions]
            self._messages.append(self._reply(payload))
        if not self._state.actions:
            self._messages += [
                {"role": "tool", "tool_call_id": call_id, "content": render(action.result)}
                for call_id, action in self._awaited
                if action.result
            ]
            self._awaited = []

    def messages(self) -> list[Message]:
        """The whole conversation. Complete whenever it is the model's turn."""
        return self._messages + self._unheard

    def _call_id(self, call: Call) -> str:
        # Some servers give no ids, or the same ones in every reply. Strict ones refuse both.
        call_id = call.call_id if call.call_id not in self._call_ids else ""
        call_id = call_id or f"call_{call.action_id}"
        while call_id in self._call_ids:
            call_id += "_"
        self._call_ids.add(call_id)
        return call_id

    def _reply(self, reply: AgentMessage) -> Message:
        message = reply.provider_fields | {"role": "assistant", "content": reply.text or None}
        message.pop("tool_calls", None)
        if self._awaited:
            message["tool_calls"] = [_call(id, action.call) for id, action in self._awaited]
        elif not reply.text:
            message["content"] = "(no reply)"
        return message


def _call(call_id: str, call: Call) -> Message:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    function = {
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "unnamed",
        "arguments": json.dumps(arguments, ensure_ascii=False),
    }
    return call.provider_fields | {"id": call_id, "type": "function", "function": function}


def render(result: Observation) -> str:
    """A result as the model reads it."""
    notes = list(result.notes)
    if result.outcome == "done" and result.exit_code is not None:
        notes.append(f"exit code {result.exit_code}")
    output = result.output.rstrip("\n") if result.output.strip() else ""
    if result.outcome == "failed":
        output = f"Error: {output}"
    return "\n".join(filter(None, [output, *(f"[{note}]" for note in notes)])) or "[no output]"
