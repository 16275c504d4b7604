"""Runs one sub-agent, from its creation until it is idle.

All state here can be rebuilt from the parent's log and the sub-agent's log. Each event that is sent
to the sub-agent has an idempotency key derived from its cause, and the fold counts a key once. So
any runtime can take over at any point, and two runtimes can do this work at the same time.
"""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.retry import retry_while_unavailable
from handrail_common.tasks import first_completed
from handrail_runtime.worker.subagents import child_settings
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import SCHEMA_VERSION, Event, PublishedEventBody, content
from handrail_schemas.fold import budgets
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.limits import FORWARDED_CHARS
from handrail_schemas.tools.results import shorten

LOOK_SECONDS = 1.0
STOP_SECONDS = 30
FORWARDED = (
    "The user has written this to the agent that gave you your task. "
    "Follow it where it bears on your task.\n\n"
)
UNCHECKED_MESSAGE = (
    "The user has written to the agent that gave you your task, and that may change the task. "
    "Change nothing more, and finish with a report of how far you have got."
)

ChildEvent = tuple[str, str, p.EventPayload]
"""The actor, idempotency key and payload of an event for the sub-agent's log."""


class ParentSubagentTwoWayRelay:
    """Sends a sub-agent the events that it is due, and reports its progress to the parent."""

    def __init__(
        self,
        session: WorkerConversationSession,
        action: ToolCallState,
        child_id: str,
        created: p.ConversationCreatedPayload,
        task: str,
        new_events: Sequence[Event],
    ) -> None:
        """`new_events` is a growing list of the parent's secrets, messages and setting changes."""
        assert created.lineage
        self.child = ConversationState(child_id)
        self.agent = created.lineage.agent
        self._session, self._parent, self._action = session, session.state, action
        self._created, self._task, self._new_events = created, task, new_events
        self._sent_keys: set[str] = set()
        self._paused_by = ""
        self._stopped_at = 0
        """The `seq` of the event that last stopped the child."""
        self._resumes = 0
        self._stopping_since = math.inf

    @property
    def out_of_time(self) -> bool:
        child = self.child
        limit = child.settings and child.settings.max_seconds
        spent = bool(limit and child.working_time.seconds_at(self._session.now_for(child)) >= limit)
        return spent or ("parent", "timeout") in child.seen.keys

    async def run(self) -> None:
        await first_completed(self._follow(), self._steer())

    async def abandon(self) -> None:
        """Interrupt the child without waiting for it, as its parent's call is over."""
        if self.child.phase in ("running", "paused"):
            body = PublishedEventBody(
                schema_version=SCHEMA_VERSION, idempotency_key="abandoned", payload={}
            )
            with suppress(ServiceUnavailableError):
                await self._session.log.append(self.child.id, "parent", "interrupt", body)

    async def _follow(self) -> None:
        async with aclosing(self._session.log.follow(self.child.id)) as events:
            async for event in events:
                was_stopped = self._is_stopped
                if not fold(self.child, event).void:
                    if self._is_stopped and not was_stopped:
                        self._stopped_at = event.seq
                        self._paused_by = event.actor if event.kind == "pause" else ""
                    if (event.actor, event.kind) == ("user", "resume") and was_stopped:
                        self._resumes += 1
                self._session.notify()

    async def _steer(self) -> None:
        await self._reach(await retry_while_unavailable(self._session.log.last_seq, self.child.id))
        while True:
            seen = self._parent.seq, self.child.seq
            if event := next((each for each in self._due_events() if self._is_new(each)), None):
                await self._send(*event)
            elif report := self._report():
                await self._session.append(report, f"child:{self.child.id}:{report.progress}")
                if self._report() == report:
                    return  # the report was void: another runtime has recorded the action's result
            elif self._over or time.monotonic() > self._stopping_since + STOP_SECONDS:
                return
            else:
                await self._change_from(seen)

    @property
    def _over(self) -> bool:
        child = self.child
        return child.phase not in ("running", "paused") and child.is_idle and not child.claimed

    @property
    def _is_stopped(self) -> bool:
        """The child has not ended, and waits for a resume."""
        child = self.child
        if child.phase == "error":
            return child.delegating  # its own sub-agents wait for it
        return child.phase != "interrupted" and child.status == "paused"

    @property
    def _must_stop(self) -> bool:
        # The child's share was fixed at its start, and the parent's budget may be lower by now.
        spent = budgets.remaining(self._parent, self._session.now).spent
        return self._action.interrupted or self.out_of_time or spent

    def _due_events(self) -> Iterator[ChildEvent]:
        """Yield every event that the sub-agent should have been sent by now."""
        parent, child, pool = self._parent, self.child, self._session.settings.pool
        if child.phase == "idle" and not self._action.interrupted:
            yield "parent", "created", self._created
            # The files are not read again, as the parent may have changed them.
            yield (
                "runtime",
                "policy",
                p.RepositorySecurityPolicyPayload(text=parent.repository_policy or ""),
            )
            yield "runtime", "guidance", parent.guidance or p.ProjectInstructionsPayload()
            yield from self._passed_on()
            yield "parent", "task", p.UserMessagePayload(text=self._task)
        if self._over or child.settings is None:
            return
        if child.settings.pool != pool:
            yield "parent", f"pool:{pool}:{child.seq}", p.ResumePayload(pool=pool, hold=True)
        if self._must_stop:
            if child.phase in ("running", "paused") or self._is_stopped:
                why = "timeout" if self.out_of_time else "interrupt"
                again = f":{child.turn}" if ("parent", why) in child.seen.keys else ""
                yield "parent", why + again, p.InterruptPayload()
            return
        parent_works = parent.phase == "running" and not parent.holder
        if not parent_works and child.phase == "running":
            yield "parent", f"pause:{parent.turn}", p.PausePayload()
        yield from self._passed_on()
        yield from self._messages()
        yield from self._answers()
        # If a person paused the sub-agent directly, it stays paused until that person resumes it or
        # its parent.
        wanted = self._paused_by == "parent" or parent.progress.woken_at > self._stopped_at
        if parent_works and self._is_stopped and wanted:
            yield "parent", f"resume:{child.turn}", p.ResumePayload()

    def _messages(self) -> Iterator[ChildEvent]:
        """Forward the user's new messages to the parent, as they may concern the sub-agent."""
        assert self._action.claim
        for event in self._new_events:
            payload = content(event)
            if isinstance(payload, p.UserMessagePayload) and event.seq > self._action.claim.seq:
                # No model may read a message before the hooks have, and they run after this call.
                text = UNCHECKED_MESSAGE
                if not self._parent.inbox.unchecked:
                    text = FORWARDED + shorten(payload.text, FORWARDED_CHARS)
                if self.child.phase in ("running", "paused"):
                    yield "parent", f"message:{event.event_id}", p.UserMessagePayload(text=text)

    def _passed_on(self) -> Iterator[ChildEvent]:
        claim = self._action.claim
        assert claim
        for event in self._new_events:
            actor = "runtime" if event.actor == "runtime" else "parent"
            match payload := content(event):
                case p.SecretUpdatePayload():  # withdrawn secrets too, as they must still be masked
                    yield actor, f"secret:{event.event_id}", payload
                case p.SettingsChange() if event.seq > claim.seq:
                    if (
                        change := child_settings.inherited_change(payload, self.agent)
                    ).model_fields_set:
                        yield actor, f"settings:{event.event_id}", change

    def _answers(self) -> Iterator[ChildEvent]:
        waiting = {action.id for action in self.child.questions}
        for question in self._parent.subagents.questions:
            if question.id in waiting and not question.waiting:
                why = "The user wrote a message instead of approving."
                refusal = p.ApprovalDecisionPayload(
                    action_id=question.id, approved=False, reason=why
                )
                yield "parent", f"approval:{question.id}", question.answer or refusal

    def _is_new(self, event: ChildEvent) -> bool:
        return event[1] not in self._sent_keys and event[:2] not in self.child.seen.keys

    async def _send(self, actor: str, key: str, payload: p.EventPayload) -> None:
        fields = payload.model_dump(exclude_unset=isinstance(payload, p.SettingsChange))
        blobs = [fields[name] for name in ("upload", "sealed") if fields.get(name)]
        body = PublishedEventBody(
            schema_version=SCHEMA_VERSION, idempotency_key=key, payload=fields, artifact_refs=blobs
        )
        kind = p.KIND_OF[type(payload)]
        await self._reach(
            await self._session.log.append(self.child.id, actor, kind, body, math.inf)
        )
        self._sent_keys.add(key)

    @property
    def _status(self) -> str:
        """A child counts as stopped only once its last command has ended."""
        child = self.child
        if child.status in ("paused", "taken_over") or self._is_stopped:
            if not child.is_idle:
                return "running"
            return "taken_over" if child.holder else "paused"
        return child.status

    def _report(self) -> p.SubagentProgressPayload | None:
        """Describe the sub-agent's state, or return None if the parent's log already has it."""
        child, last = self.child, self._parent.subagents.reports.get(self.child.id)
        if child.phase == "idle" or (last and last.progress >= len(child.seen.event_ids)):
            return None
        report = p.SubagentProgressPayload(
            action_id=self._action.id,
            conversation=child.id,
            agent=self.agent.name,
            title=child.title,
            status=self._status,
            waits=child.is_idle and (self._is_stopped or child.holder is not None),
            progress=len(child.seen.event_ids),
            steps=child.steps + child.subagents.steps,
            cost=child.cost,
            unpriced_tokens=child.unpriced_tokens,
            resumes=self._resumes + sum(each.resumes for each in child.subagents.reports.values()),
            questions=[
                p.SubagentApprovalRequest(
                    conversation=a.subagent_id or child.id, call=a.call, verdict=a.verdict
                )
                for a in child.questions
                if a.verdict
            ],
        )
        same = last and last.model_copy(update={"progress": report.progress}) == report
        return None if same else report

    async def _change_from(self, seen: tuple[int, int]) -> None:
        if self._must_stop:
            self._stopping_since = min(self._stopping_since, time.monotonic())
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                await self._session.until(lambda: (self._parent.seq, self.child.seq) != seen)

    async def _reach(self, seq: int) -> None:
        await self._session.until(lambda: self.child.seq >= seq)
