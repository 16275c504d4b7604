"""Builds an event log in memory and folds each event. No server is involved."""

import json
from datetime import UTC, datetime

from handrail_schemas.events.envelope import decode
from handrail_schemas.fold.due_work import due
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class LogBuilder:
    """A hand-written log of one conversation, with its folded state.

    The methods that append an event return it, so that a test can check whether it is void.
    """

    def __init__(self, conversation="c"):
        self.state = ConversationState(conversation)
        self.events = []
        self.listeners = []
        self.now = NOON
        self._raw = []

    @classmethod
    def begun(cls, **settings):
        """Return a log in which the conversation has been created and has a task and a policy."""
        builder = cls()
        builder.add("user.created", workspace="/w", **settings)
        builder.add("user.message", text="task")
        builder.add("runtime.policy")
        return builder

    def raw(self, name, data):
        """Append an event from raw bytes. `name` is "actor.kind"."""
        self._raw.append((name, data))
        subject = f"handrail.default.{self.state.id}.{name}"
        event = fold(self.state, decode(subject, data, len(self._raw), self.now)[0])
        self.events.append(event)
        if not event.void:
            for listener in self.listeners:
                listener(event)
        return event

    def add(self, name, /, key=None, envelope=None, **payload):
        """Append an event with this payload. `name` is "actor.kind"."""
        body = {
            "schema_version": 1,
            "idempotency_key": key or f"k{len(self._raw)}",
            "payload": payload,
        }
        return self.raw(name, json.dumps(body | (envelope or {})).encode())

    def repeat(self, index):
        """Append an exact duplicate of an earlier event."""
        return self.raw(*self._raw[index % len(self._raw)])

    def reply(self, *action_ids, tool="terminal", **more):
        """Append a model reply with one tool call per id, or a plain message without ids."""
        fields = {"turn": self.state.turn, "heard": self.state.inbox.count} | more
        if not action_ids:
            return self.add("agent.message", **{"text": "done"} | fields)
        calls = [
            {"action_id": id, "tool": tool, "arguments": {}, "call_id": "same"} for id in action_ids
        ]
        return self.add("agent.action", calls=calls, **fields)

    def routine(self, moment="check"):
        """Append a system action."""
        call = {"action_id": f"r{len(self._raw)}", "tool": "terminal", "arguments": {}}
        return self.add("agent.routine", turn=self.state.turn, moment=moment, call=call)

    def condense(self, step):
        """Append a condensation up to `step`."""
        cut = {"trimmed": step, "summarized": step, "kept": [1]}
        return self.add("agent.condensation", number=self.state.condensations + 1, **cut)

    def verdict(self, action_id, decision="allow", **more):
        """Append the security service's verdict on an action."""
        texts = dict.fromkeys(("digest", "rule", "reason", "signature"), "because")
        return self.add(
            "security.verdict", action_id=action_id, decision=decision, risk="LOW", **texts, **more
        )

    def start(self, action_id, **more):
        """Append the runtime's claim of an action."""
        more = {"copy_id": self.state.files.copy_id} | more
        return self.add("runtime.started", action_id=action_id, **more)

    def checkpoint(self, **more):
        """Append a checkpoint after the action that started last."""
        fields = {"action_id": self.state.sandbox.last_started, "copy_id": self.state.files.copy_id}
        fields["snapshot"] = digest(b"%d" % len(self._raw))
        return self.add("runtime.checkpoint", **fields | more)

    def restore(self, **more):
        """Append a restore from the last checkpoint, which loses the unsaved actions."""
        files = self.state.files
        fields = {"copy_id": f"copy{len(self._raw)}", "snapshot": files.snapshot, "path": "/w"}
        fields |= {"lost": [call.action_id for call in files.unsaved], "note": "Restored."}
        return self.add("runtime.restored", **fields | more)

    def observe(self, action_id, outcome="done", **more):
        """Append the result of an action."""
        return self.add("runtime.observation", action_id=action_id, outcome=outcome, **more)

    def approve(self, action_id, approved=True):
        """Append the user's approval or rejection of an action."""
        return self.add("user.approval", action_id=action_id, approved=approved)

    def perform(self, action_id, **more):
        """Allow, start and finish an action, and return the three events."""
        return [self.verdict(action_id), self.start(action_id), self.observe(action_id, **more)]

    def due(self):
        """Return the ids of the work that is due from the three workers."""
        works = (due(self.state, actor) for actor in ("agent", "security", "runtime"))
        return [work.id for work in works if work]
