"""Runs a conversation in the foreground of a terminal."""

import asyncio
from contextlib import aclosing

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.nats_backend import WIND_DOWN_SECONDS
from handrail._cli import keyboard
from handrail._cli.approval_prompt import ask_about
from handrail._cli.execute import INTERRUPTED, command_line, ctrl_c, fail
from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail_common.tasks import background, first_completed
from handrail_core.approval_prompts import ApprovalPromptManager
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import InterruptPayload, PausePayload
from handrail_schemas.fold.state import ConversationState, ToolCallState

SILENCE_SECONDS = 3


class InteractiveCliSession:
    """Shows a conversation as it runs, asks the user for approvals, and handles Ctrl-C."""

    def __init__(
        self,
        backend: ConversationBackendWithSettings,
        state: ConversationState,
        view: ConversationPrinter,
    ) -> None:
        self._backend = backend
        self._conversations = backend.conversations
        self._state = state
        self._view = view
        self._left = asyncio.Event()

    async def follow(self) -> None:
        """Follow the conversation until it ends, fails or is interrupted. Waits through a pause."""
        try:
            await self._backend.with_watchdog(self._interruptibly())
        except HandrailError as error:
            raise HandrailError(f"{error} {self._hint()}") from None
        except asyncio.CancelledError:
            self._view.end_line()
            fail(f"Stopped. {self._hint()}")
            raise
        finally:
            self._view.end_line()

    def print_outcome(self) -> int:
        """Print the conversation's outcome, and return the exit status."""
        self._view.summary()
        if (files := self._state.files).copy_id and files.snapshot != files.first:
            see = command_line("diff", self._state.id)
            self._view.print_line(f"The changes are in a copy. To see them: {see}", "dim")
            cloned = self._state.settings and self._state.settings.repo
            where = " --workspace YOUR_CLONE" if cloned else ""
            self._view.print_line(f"To take them: {see} --apply{where}", "dim")
        if self._state.failure:
            return fail(f"{self._state.failure.message} {self._hint()}")
        if self._state.status in ("finished", "idle"):
            return 0
        # A network connection that awaits approval ends with its sandbox, and so with this process.
        ending = self._backend.runs_workers and self._state.claimed and not self._state.delegating
        waiting = self._state.question and not ending
        fail(f"{'An action still waits' if waiting else 'Interrupted'}. {self._hint()}")
        return INTERRUPTED

    def _hint(self) -> str:
        return f"To carry on: {command_line('resume', self._state.id)}"

    async def _interruptibly(self) -> None:
        self._left.clear()
        prompts = ApprovalPromptManager(self._ask)
        with ctrl_c() as pressed:
            await first_completed(
                self._follow(prompts),
                prompts.failure(),
                self._interrupt_at(pressed),
                self._left.wait(),
            )

    async def _interrupt_at(self, pressed: asyncio.Event) -> None:
        await pressed.wait()
        if (
            (question := self._state.question)
            and question.subagent_id
            and self._state.phase == "running"
        ):
            # An interrupt would end all the sub-agents, and their work could not be resumed.
            await self._conversations.post(self._state.id, PausePayload())
            return
        await self._conversations.post(self._state.id, InterruptPayload())
        await asyncio.sleep(WIND_DOWN_SECONDS)  # `_follow` has this long to see the action end.

    async def _follow(self, prompts: ApprovalPromptManager) -> None:
        state, view = self._state, self._view
        newest = await self._conversations.last_seq(state.id)
        try:
            async with (
                aclosing(self._conversations.watch(state)) as items,
                background(self._warn_of_missing_services()),
            ):
                while (
                    state.seq < newest or not state.is_idle or state.phase in ("running", "paused")
                ):
                    if state.seq >= newest:
                        await prompts.sync_with(state.questions[:1])
                        view.activity()
                    view.show(await anext(items))
        finally:
            await prompts.sync_with(())

    async def _warn_of_missing_services(self) -> None:
        await asyncio.sleep(SILENCE_SECONDS)
        if not self._backend.runs_workers and (
            missing := await self._backend.missing_services(self._state)
        ):
            self._view.print_line(
                f"Waiting: no {' or '.join(missing)} service is running on this bus.", "yellow"
            )

    async def _ask(self, action: ToolCallState) -> None:
        view = self._view
        view.question(action)
        if not keyboard.has_terminal():
            view.print_line(
                f"  Waiting for: {command_line('approve', self._state.id, action.id)}", "yellow"
            )
            return
        if approval := await ask_about(view, action):
            await self._conversations.post(self._state.id, approval)
        else:
            self._left.set()
