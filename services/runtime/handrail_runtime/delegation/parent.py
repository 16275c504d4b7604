"""The parent's side of delegation: it starts sub-agents and collects their results."""

import asyncio
from base64 import b64encode
from contextlib import AsyncExitStack

from handrail_bus.conversations import Conversations
from handrail_bus.session import Session
from handrail_bus.tasks import background
from handrail_runtime.checkpoints.store import CheckpointError
from handrail_runtime.custody import Custody
from handrail_runtime.delegation import terms
from handrail_runtime.delegation.ward import Ward
from handrail_schemas import budgets, tools
from handrail_schemas.events import Event
from handrail_schemas.limits import MIB, OUTPUT_CHARS, PATCH_BYTES
from handrail_schemas.payloads import Observation, Outcome
from handrail_schemas.results import shorten
from handrail_schemas.state import Action, State


class Parent:
    """Carries out one conversation's `delegate` calls, and gets its sub-agents' diffs."""

    def __init__(self, session: Session, custody: Custody) -> None:
        self._session, self._state, self._custody = session, session.state, custody
        self._news: list[Event] = []
        self._left: budgets.Left | None = None
        """The budget that was left when the running call was claimed."""

    def see(self, event: Event) -> None:
        if event.kind in ("secret", "settings") or (
            event.kind == "message" and event.actor != "agent"
        ):
            self._news.append(event)
        elif event.kind == "started" and self._state.delegating:
            self._left = budgets.left(self._state, event.timestamp)

    def check(self, tool: tools.Tool) -> None:
        """Before the claim, raise Impossible if the call cannot be carried out."""
        if isinstance(tool, tools.Delegate):
            terms.check(self._state, tool, budgets.left(self._state, self._session.now))
        elif isinstance(tool, tools.TakeChanges) and tool.conversation not in self._state.children:
            raise tools.Impossible(f"{tool.conversation} is not one of your sub-agents")

    async def delegate(self, action: Action, call: tools.Delegate) -> Observation:
        state, count = self._state, len(call.tasks)
        assert self._left
        wards = [
            Ward(
                self._session,
                action,
                terms.child_id(state, action.id, index),
                terms.settings_for(state, action.id, errand, self._left, count),
                errand.task,
                self._news,
            )
            for index, errand in enumerate(call.tasks)
        ]
        try:
            async with AsyncExitStack() as exits:
                tasks = [await exits.enter_async_context(background(each.mind())) for each in wards]
                await asyncio.gather(*tasks)
        except BaseException as error:
            # Under version 1 of the rules a failure ends the call, so nobody would read the
            # sub-agents' results.
            if state.rules < 2 and (action.result or isinstance(error, Exception)):
                await asyncio.gather(*(ward.abandon() for ward in wards))
            raise
        accounts = [await self._account(ward, OUTPUT_CHARS // count) for ward in wards]
        finished = any(ward.child.phase == "finished" for ward in wards)
        outcome: Outcome = "interrupted" if action.interrupted else "done" if finished else "failed"
        return Observation(action_id=action.id, outcome=outcome, output="\n\n".join(accounts))

    async def attachment(self, tool: tools.Tool) -> str:
        """Return the sub-agent's diff for `take_changes`. Raises Impossible if there is none."""
        if not isinstance(tool, tools.TakeChanges):
            return ""
        patch = await self._patch(await Conversations(self._session.log).load(tool.conversation))
        if not patch:
            raise tools.Impossible("it has no changes that your workspace lacks")
        if len(patch) > PATCH_BYTES:
            raise tools.Impossible(f"its diff is over {PATCH_BYTES // MIB} MiB")
        return b64encode(patch).decode()

    async def _patch(self, child: State) -> bytes:
        first, last = child.files.first, child.files.snapshot
        if not (first and last) or first == last:
            return b""
        if child.shares and terms.works_in(self._state, child.shares) and self._custody.reachable:
            return b""
        try:
            return await self._custody.patch(first, last)
        except CheckpointError as error:
            raise tools.Impossible(f"its changes cannot be read: {error}") from None

    async def _account(self, ward: Ward, chars: int) -> str:
        child = ward.child
        if child.phase == "finished":
            how, said = "finished", child.result or ""
        elif ward.out_of_time:
            how, said = "ran out of time", ""
        elif child.failure:
            # The sentences after the cause are advice for a person.
            how, said = "failed", child.failure.message.partition(". ")[0].rstrip(".") + "."
        else:
            how, said = "was not started" if child.phase == "idle" else "was interrupted", ""
        parts = [
            f"## Sub-agent {child.id} ({ward.agent.name}) {how}",
            shorten(said, chars * 2 // 3),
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
        except tools.Impossible as error:
            parts.append(f"[{error}.]")
        return "\n".join(filter(None, parts)).rstrip()
