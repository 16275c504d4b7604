"""The parent's side of delegation: it starts sub-agents and collects their results."""

import asyncio
from base64 import b64encode
from contextlib import AsyncExitStack

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.tasks import background
from handrail_core.conversations import ConversationStore
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_runtime.worker.subagents import child_settings
from handrail_runtime.worker.subagents.runner import ParentSubagentTwoWayRelay
from handrail_schemas import tools
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import ObservationPayload, Outcome
from handrail_schemas.fold import budgets
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.limits import MIB, OUTPUT_CHARS, PATCH_BYTES
from handrail_schemas.tools.results import shorten
from handrail_workspace.checkpoints.store import CheckpointError


class DelegateToolCallHandler:
    """Carries out one conversation's `delegate` calls, and gets its sub-agents' diffs."""

    def __init__(
        self, session: WorkerConversationSession, workspace_sync: WorkspaceCheckpointSynchronizer
    ) -> None:
        self._session, self._state, self._workspace_sync = session, session.state, workspace_sync
        self._new_events: list[Event] = []
        self._left: budgets.RemainingBudget | None = None
        """The budget that was left when the running call was claimed."""

    def on_event(self, event: Event) -> None:
        if event.kind in ("secret", "settings") or (
            event.kind == "message" and event.actor != "agent"
        ):
            self._new_events.append(event)
        elif event.kind == "started" and self._state.delegating:
            self._left = budgets.remaining(self._state, event.timestamp)

    def check(self, tool: tools.Tool) -> None:
        """Before the claim, raise UnrunnableToolCallError if the call cannot be carried out."""
        if isinstance(tool, tools.DelegateTool):
            child_settings.check(
                self._state, tool, budgets.remaining(self._state, self._session.now)
            )
        elif (
            isinstance(tool, tools.ApplySubagentChangesTool)
            and tool.conversation not in self._state.children
        ):
            raise tools.UnrunnableToolCallError(
                f"{tool.conversation} is not one of your sub-agents"
            )

    async def delegate(self, action: ToolCallState, call: tools.DelegateTool) -> ObservationPayload:
        state, count = self._state, len(call.tasks)
        assert self._left
        runners = [
            ParentSubagentTwoWayRelay(
                self._session,
                action,
                child_settings.child_id(state, action.id, index),
                child_settings.settings_for(state, action.id, subtask, self._left, count),
                subtask.task,
                self._new_events,
            )
            for index, subtask in enumerate(call.tasks)
        ]
        try:
            async with AsyncExitStack() as exits:
                tasks = [
                    await exits.enter_async_context(background(each.run())) for each in runners
                ]
                await asyncio.gather(*tasks)
        except BaseException as error:
            # Under version 1 of the rules a failure ends the call, so nobody would read the
            # sub-agents' results.
            if state.rules < 2 and (action.result or isinstance(error, Exception)):
                await asyncio.gather(*(runner.abandon() for runner in runners))
            raise
        summaries = [await self._summary(runner, OUTPUT_CHARS // count) for runner in runners]
        finished = any(runner.child.phase == "finished" for runner in runners)
        outcome: Outcome = "interrupted" if action.interrupted else "done" if finished else "failed"
        return ObservationPayload(
            action_id=action.id, outcome=outcome, output="\n\n".join(summaries)
        )

    async def attachment(self, tool: tools.Tool) -> str:
        """Return the sub-agent's diff for `take_changes`.

        Raises UnrunnableToolCallError if there is none.
        """
        if not isinstance(tool, tools.ApplySubagentChangesTool):
            return ""
        patch = await self._patch(
            await ConversationStore(self._session.log).load(tool.conversation)
        )
        if not patch:
            raise tools.UnrunnableToolCallError("it has no changes that your workspace lacks")
        if len(patch) > PATCH_BYTES:
            raise tools.UnrunnableToolCallError(f"its diff is over {PATCH_BYTES // MIB} MiB")
        return b64encode(patch).decode()

    async def _patch(self, child: ConversationState) -> bytes:
        first, last = child.files.first, child.files.snapshot
        if not (first and last) or first == last:
            return b""
        if (
            child.shares
            and child_settings.works_in(self._state, child.shares)
            and self._workspace_sync.locator.reachable
        ):
            return b""
        try:
            return await self._workspace_sync.patch(first, last)
        except CheckpointError as error:
            raise tools.UnrunnableToolCallError(f"its changes cannot be read: {error}") from None

    async def _summary(self, runner: ParentSubagentTwoWayRelay, chars: int) -> str:
        child = runner.child
        if child.phase == "finished":
            ending, message = "finished", child.result or ""
        elif runner.out_of_time:
            ending, message = "ran out of time", ""
        elif child.failure:
            # The sentences after the cause are advice for a person.
            ending, message = "failed", child.failure.message.partition(". ")[0].rstrip(".") + "."
        else:
            ending, message = "was not started" if child.phase == "idle" else "was interrupted", ""
        parts = [
            f"## Sub-agent {child.id} ({runner.agent.name}) {ending}",
            shorten(message, chars * 2 // 3),
        ]
        if child.files.problem and not child.shares:
            parts.append(f"[Its latest changes are lost: {child.files.problem}.]")
        try:
            if patch := await self._patch(child):
                shown = shorten(patch[:PATCH_BYTES].decode(errors="replace"), chars // 3)
                parts += [
                    "[Its changes are not in your workspace. take_changes applies them.]",
                    shown,
                ]
        except tools.UnrunnableToolCallError as error:
            parts.append(f"[{error}.]")
        return "\n".join(filter(None, parts)).rstrip()
