"""An editor's ACP session. Each session is one conversation."""

from contextlib import aclosing
from typing import Any, Literal

from acp import Client, RequestError
from acp.schema import PermissionOption, SessionNotification, ToolCallUpdate

from handrail._acp.updates import AcpSessionUpdateBuilder, Json, chunk
from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.identity import whoami
from handrail_common.tasks import first_completed
from handrail_core.approval_prompts import ApprovalPromptManager
from handrail_core.control.resume import resume_after_message
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.policy.verdicts import explanation

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "cancelled"]

_OPTIONS = [
    PermissionOption(option_id="once", name="Allow", kind="allow_once"),
    PermissionOption(option_id="conversation", name="Always allow this", kind="allow_always"),
    PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]
_STOPS: dict[str, StopReason] = {"step_limit": "max_turn_requests"}


class AcpSession:
    """Sends an editor's prompts to a conversation, and relays its events and approvals back."""

    def __init__(
        self,
        backend: ConversationBackendWithSettings,
        id: str,
        editor: Client,
        flags: dict[str, Any],
    ) -> None:
        self.backend, self.state = backend, ConversationState(id)
        self._editor, self._flags, self._updates = (
            editor,
            flags,
            AcpSessionUpdateBuilder(self.state),
        )
        self._busy = self._cancelled = False
        self.notice = ""
        """A notice for the next prompt. An editor may drop updates until the session is open."""

    async def catch_up(self) -> None:
        """Show every event that the editor has not seen, including the user's messages."""
        async for event in self.backend.conversations.read(self.state):
            await self._show(*self._updates.of_event(event, include_user_messages=True))

    async def prompt(self, message: p.UserMessagePayload) -> StopReason:
        if self._busy:
            raise RequestError.invalid_request({"details": "A prompt is still being answered."})
        self._busy, self._cancelled, prompts = True, False, ApprovalPromptManager(self._ask)
        try:
            await self.catch_up()
            if notice := self.notice:
                self.notice = ""
                await self._show(chunk(notice))
            await self.backend.ensure_workers(self.state.id)
            event = await self.backend.conversations.submit(self.state.id, message)
            if self._cancelled:
                await self.cancel()
            else:
                await resume_after_message(self.backend, self.state, self._flags)
            await self.backend.with_watchdog(
                first_completed(self._follow(event.seq, prompts), prompts.failure())
            )
        finally:
            self._busy = False
            await prompts.sync_with(())
        if self._cancelled or not (
            (failure := self.state.failure) or self.state.status == "finished"
        ):
            return "cancelled"
        if failure and failure.code not in _STOPS:
            raise RequestError(-32603, failure.message)
        return _STOPS[failure.code] if failure else "end_turn"

    async def cancel(self) -> None:
        if self._busy:
            self._cancelled = True
            await self.backend.conversations.post(self.state.id, p.InterruptPayload())

    async def _follow(self, seq: int, prompts: ApprovalPromptManager) -> None:
        state = self.state
        async with aclosing(self.backend.conversations.watch(state)) as items:
            while state.seq < seq or state.phase == "running" or not state.is_idle:
                if isinstance(item := await anext(items), Event):
                    await self._show(
                        *self._updates.of_event(item, include_user_messages=item.seq != seq)
                    )
                    await prompts.sync_with(state.questions)
                else:
                    await self._show(*self._updates.of_frame(item))

    async def _ask(self, action: ToolCallState) -> None:
        assert action.verdict
        call = self._updates.describe(action.call)
        why = "\n\n".join(explanation(action.verdict, action.call))
        call["content"] = [*call.get("content", ()), _text(why)]
        try:
            answer = await self._editor.request_permission(
                session_id=self.state.id,
                tool_call=ToolCallUpdate.model_validate(call),
                options=_OPTIONS,
            )
            choice = getattr(answer.outcome, "option_id", None)
        except (RequestError, ValueError):  # An unreadable answer must not count as approval.
            choice = "reject"
        if choice is None:
            await self.cancel()
            return
        approval = p.ApprovalDecisionPayload(
            action_id=action.id,
            approved=choice in ("once", "conversation"),
            scope="conversation" if choice == "conversation" else "once",
            by=whoami(),
        )
        await self.backend.conversations.post(self.state.id, approval)

    async def _show(self, *updates: Json) -> None:
        for update in updates:
            notice = SessionNotification.model_validate(
                {"sessionId": self.state.id, "update": update}
            )
            await self._editor.session_update(session_id=notice.session_id, update=notice.update)


def _text(words: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": words}}
