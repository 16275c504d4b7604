"""The `takeover` command, which gives the user a prompt in the agent's own shell."""

from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.identity import whoami
from handrail._cli import keyboard
from handrail._cli.approval_prompt import ask_about
from handrail._cli.commands.run import cli_backend, resume_in_foreground
from handrail._cli.execute import command_line, ctrl_c, fail
from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail._settings import load
from handrail_common.tasks import background
from handrail_core.control.orphans import ensure_workers_for_holder
from handrail_core.conversation_handle import ConversationHandle, EventOrFrame, open_handle
from handrail_schemas.errors import InvalidInputError, StateConflictError
from handrail_schemas.events import payloads as p
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.formats.json_values import new_id, read_object

T = TypeVar("T")

HELP = """\
What you type runs in the agent's shell. The agent sees it, and its results, when you release.
  :release [NOTE]   give control back, as Ctrl-D does
  :leave            keep the agent stopped, and come back later
  :tool NAME JSON   call another of its tools"""


async def takeover(id: str, by: str | None, interrupt: bool, force: bool, json: bool) -> int:
    async with cli_backend(load()) as backend, AsyncExitStack() as exits:
        source = backend.conversations
        state = await source.load(await source.resolve(id))
        view = exits.enter_context(ConversationPrinter(state, json))
        view.header()
        view.catch_up()

        def on_item(item: EventOrFrame) -> None:
            view.show(item)
            view.activity()

        async with open_handle(source, state, on_item) as handle:
            shell = _TakeoverRepl(backend, handle, view, by or whoami())
            await handle.submit(
                p.ConversationTakeoverPayload(by=shell.by, interrupt=interrupt, force=force)
            )
            await backend.ensure_workers(state.id)
            released = await backend.with_watchdog(shell.work())
        if released and backend.runs_workers and not state.is_idle:
            return await resume_in_foreground(backend, state, json, {})
        if not released:
            view.print_line(
                f"You still have control. To go on: {command_line('takeover', state.id)}"
            )
    return 0


class _TakeoverRepl:
    """Reads the user's lines during a takeover, and runs them in the agent's sandbox."""

    def __init__(
        self,
        backend: ConversationBackendWithSettings,
        handle: ConversationHandle,
        view: ConversationPrinter,
        by: str,
    ) -> None:
        self.by, self._backend, self._handle, self._view = by, backend, handle, view
        self._still_running = False
        self._chat = keyboard.TerminalInputReader()

    async def work(self) -> bool:
        """Prompt until the user is done. Returns True if control went back to the agent."""
        await self._interruptibly(self._handle.wait_until_idle(self._answer))
        if keyboard.has_terminal():
            self._view.print_line(HELP, "dim")
        while True:
            self._view.end_line()
            line = await self._chat.command("input> " if self._still_running else "$ ")
            word, _, rest = (":release" if line is None else line).strip().partition(" ")
            if word == ":leave":
                return False
            await ensure_workers_for_holder(self._backend, self._handle.state, self.by)
            if word == ":release":
                await self._handle.submit(
                    p.UserControlReleasedPayload(by=self.by, note=rest.strip())
                )
                return True
            try:
                if call := self._call(line or "", word, rest):
                    await self._act(*call)
            except (InvalidInputError, StateConflictError) as error:
                if not self._handle.state.is_controlled_by(self.by):
                    raise
                fail(str(error))

    def _call(self, line: str, word: str, rest: str) -> tuple[str, dict[str, Any]] | None:
        if word == ":tool":
            name, _, arguments = rest.strip().partition(" ")
            try:
                return name, read_object(arguments or "{}")
            except ValueError as error:
                raise InvalidInputError(
                    f"The arguments must be one JSON object: {error}."
                ) from None
        if word[:1] == ":" and word[1:].isalpha():
            self._view.print_line(HELP, "dim")
            return None
        if self._still_running:
            return "terminal", {
                "command": "C-c" if line == keyboard.CTRL_C else line,
                "is_input": True,
            }
        return ("terminal", {"command": line}) if line.strip(f" {keyboard.CTRL_C}") else None

    async def _act(self, tool: str, arguments: dict[str, Any]) -> None:
        action = p.UserToolCallPayload(
            by=self.by, action_id=new_id(), tool=tool, arguments=arguments
        )
        self._view.typed = action.action_id if keyboard.has_terminal() else None
        result = await self._interruptibly(self._handle.act(action, self._answer))
        outcome = result.outcome if result else "refused"
        if keyboard.has_terminal():
            await self._drop_stale_typing(outcome)
        if tool == "terminal":
            self._still_running = outcome == "running"

    async def _drop_stale_typing(self, outcome: p.Outcome) -> None:
        """Drop lines typed ahead, which were meant to follow a command that had completed."""
        if outcome == "done" or (outcome == "running" and self._still_running):
            return
        typed = self._chat.take_read_ahead()
        if outcome != "interrupted":  # At Ctrl-C, the terminal has dropped what came before it.
            typed += await keyboard.take_typed_ahead()
        if lines := typed.strip().splitlines():
            why = "Not run, because the command before has not completed:"
            self._view.print_line("\n  ".join([why, *lines]), "yellow")

    async def _answer(self, action: ToolCallState) -> p.ApprovalDecisionPayload:
        refusal = p.ApprovalDecisionPayload(action_id=action.id, approved=False, by=self.by)
        return (keyboard.has_terminal() and await ask_about(self._view, action)) or refusal

    async def _interruptibly(self, work: Awaitable[T]) -> T:
        async def interrupt() -> None:
            await pressed.wait()
            await self._backend.conversations.post(self._handle.state.id, p.InterruptPayload())

        with ctrl_c() as pressed:
            async with background(interrupt()):
                return await work
