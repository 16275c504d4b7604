"""Takes the model's place in a conversation with an external agent, which runs in the sandbox.

That agent's text and tool request become an ordinary reply, whose call is judged like any other.
Between its requests, a `handrail.guest` call lets it continue. All state here comes from the log.
"""

from typing import Any

from handrail_bus.worker.session import WorkerConversationSession
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_schemas import tools
from handrail_schemas.errors import HandrailError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.fold import budgets, timeline
from handrail_schemas.fold.due_work import RequestModelReplyWork
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import CHECK_ATTEMPTS, TASK_CHARS
from handrail_schemas.tools import AdvanceExternalAgentAction
from handrail_schemas.tools.results import render, shorten

GO_ON = "Go on."
AFTER_A_REFUSAL = "Go on without that, or say what stops you."
RECAP = (
    "You were started anew, in the middle of this conversation. The files are as it left them. "
    "Check them before you repeat anything.\n\n"
)


class ExternalAgentFailedError(HandrailError):
    """The external agent stopped or did not answer, or its work failed the check too often."""

    code = "guest"


class ExternalAgentRelay:
    """Produces each step of a conversation from the external agent's latest turn."""

    def __init__(self, session: WorkerConversationSession) -> None:
        self._session, self._state = session, session.state
        self._last: ToolCallState | None = None
        """The action that the latest reply asked for."""
        self._unsent: list[tuple[int, str]] = []
        """Texts that the agent has yet to get, each with its user message's number or with 0."""
        self._refusal = ""
        """Why the action before `_last` was not run, if it was not."""
        self._cut_off = False
        """Whether the outcome of the action before `_last` is unknown."""
        self._failures = 0
        self._has_context = False
        """Whether the external agent has been sent the conversation so far."""

    def on_event(self, event: Event) -> None:
        state, name = self._state, f"{event.actor}.{event.kind}"
        match content(event):
            case p.UserMessagePayload(text=text):
                self._unsent.append((state.inbox.count, text))
            case p.AgentMessagePayload() as reply:
                self._unsent = [each for each in self._unsent if each[0] > reply.heard]
                unrun = self._last and not self._last.claim and self._last.result
                self._refusal = render(unrun) if unrun else ""
                before = self._last.result if self._last else None
                self._cut_off = bool(before and before.outcome == "unknown")
                self._last = state.actions[0] if state.actions else None
                self._has_context = True
            case p.ObservationPayload() as failed if (
                state.system_actions.failed_checks > self._failures
            ):
                self._unsent.append((0, f"The check failed:\n{render(failed)}"))
        self._failures = state.system_actions.failed_checks
        if name in ("user.resume", "user.release"):
            self._unsent.append((0, str(event.payload.get("note") or GO_ON)))
        self._has_context &= name != "runtime.rewound"

    async def step(self, work: RequestModelReplyWork) -> None:
        state, name = self._state, str(self._session.settings.agent)
        budgets.check(state, self._session.now, name, 1, None)
        if state.system_actions.failed_checks >= CHECK_ATTEMPTS:
            raise ExternalAgentFailedError(
                f"The check has failed {CHECK_ATTEMPTS} times. Resume to go on."
            )
        heard, result = state.inbox.count, self._last.result if self._last else None
        turn = (result and result.turn) or p.ExternalAgentProgress()
        call = await self._next(result, turn)
        fields: dict[str, Any] = {
            "turn": work.turn,
            "heard": heard,
            "text": turn.text,
            "model": name,
        }
        reply = (
            p.AgentToolCallsPayload(calls=[call], **fields)
            if call
            else p.AgentMessagePayload(**fields)
        )
        await self._session.append(reply, work.id, cost=turn.cost)

    async def _next(
        self, result: p.ObservationPayload | None, turn: p.ExternalAgentProgress
    ) -> p.ModelReplyToolCallRecord | None:
        unsent_text = "\n\n".join(t for n, t in self._unsent if n not in self._state.inbox.withheld)
        gone = bool(result and result.outcome == "unknown")
        # An unknown outcome restarts the agent only once in a row: it may be killing its sandbox.
        if not self._has_context or turn.ended == "lost" or (gone and not self._cut_off):
            return _external_agent_call(prompt=await self._recap(), fresh=True)
        if self._last and result and result.outcome == "cancelled":
            unsent = (
                tools.parse(self._last.call)
                if self._last.call.tool == AdvanceExternalAgentAction.name
                else None
            )
            if isinstance(unsent, AdvanceExternalAgentAction) and unsent.prompt:
                return _external_agent_call(
                    prompt=f"{unsent.prompt}\n\n{unsent_text}".strip(), fresh=unsent.fresh
                )
        if unsent_text or result is None:
            return _external_agent_call(prompt=unsent_text or GO_ON)
        if turn.wants:
            return turn.wants.model_copy(update={"action_id": new_id()})
        if self._refusal and turn.ended in ("end_turn", "cancelled") and not turn.text.strip():
            # Some agents end their turn without a word when a call is refused.
            return _external_agent_call(prompt=f"{self._refusal}\n{AFTER_A_REFUSAL}")
        if turn.ended == "end_turn":
            return None
        if turn.ended:
            raise ExternalAgentFailedError(
                f"The outside agent stopped: {turn.ended}. Resume to go on."
            )
        assert self._last
        if self._last.call.tool == AdvanceExternalAgentAction.name and not result.turn:
            raise ExternalAgentFailedError(f"The outside agent did not answer. {render(result)}")
        return _external_agent_call(refuse=not self._last.claim)

    async def _recap(self) -> str:
        source, heard = ConversationStore(self._session.log), self._state.inbox.count
        lines = list[tuple[ConversationState, int, str]]()
        for state, event in timeline.replay_visible_events(
            await inherited_history.inherited_and_own_logs(source, self._state.id)
        ):
            match event and content(event):
                case p.UserMessagePayload(text=text) if (
                    state.id != self._state.id or state.inbox.count <= heard
                ):
                    lines.append((state, state.inbox.count, text))
                case p.AgentMessagePayload(text=text) if text.strip():
                    lines.append((state, 0, text))
        # Each log numbers its own messages, and only its end says which the hooks let pass.
        messages = [
            ("The user" if number else "You", text)
            for end, number, text in lines
            if number not in end.inbox.withheld and number not in dict(end.inbox.unchecked)
        ]
        if not self._state.steps:
            return "\n\n".join(text for _, text in messages)
        return RECAP + shorten(
            "\n\n".join(f"{speaker} said:\n{text}" for speaker, text in messages), TASK_CHARS
        )


def _external_agent_call(**arguments: object) -> p.ModelReplyToolCallRecord:
    given = {name: value for name, value in arguments.items() if value}
    return p.ModelReplyToolCallRecord(
        action_id=new_id(), tool=AdvanceExternalAgentAction.name, arguments=given
    )
