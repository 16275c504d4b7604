"""The agent's handler: when it is the model's turn, ask it and record what it said.

Every other decision (a nudge, a condensation, an adaptation to the model) is an event too, and the
request is rebuilt from the log. So another worker can continue from any point.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from handrail_agent.condenser.condensation import HistoryCondenser
from handrail_agent.config import AgentModelAndCondenserConfig
from handrail_agent.external_agent import ExternalAgentRelay
from handrail_agent.history.history import ModelHistoryBuilder, requires_rebuild
from handrail_agent.history.stuck_detector import STUCK_PATTERNS, StuckDetector
from handrail_agent.model_client import ModelClient
from handrail_agent.models.drivers import make_drivers, retirement
from handrail_agent.models.drivers.interface import (
    ModelCapabilityExceededError,
    ModelDriver,
    ModelError,
    ModelReply,
    reply_cut_off,
    unusable_reply,
)
from handrail_agent.models.model import ModelEndpointWithLimitsAndPrices
from handrail_agent.models.retries import Cooldowns, ModelRetryAndFallbackPolicy
from handrail_agent.models.time_budget import within_time_budget
from handrail_agent.parsing.replies import to_payload
from handrail_agent.parsing.text_calls import read_calls
from handrail_agent.prompt.briefing import PromptTemplates, build_briefing
from handrail_agent.prompt.builder import ModelRequestWithImageRefs
from handrail_agent.replay import request_at
from handrail_agent.titles import generate_title, wants_title
from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import answering
from handrail_bus.worker.session import WorkerConversationSession
from handrail_bus.worker.worker import Worker, WorkerPoolAndCapacityConfig
from handrail_common import telemetry
from handrail_common.tasks import ShieldedAsyncioTaskGroup, call_named_plugin
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_core.retention.deletions import read_visible
from handrail_schemas import limits, subjects
from handrail_schemas.config.condenser import Cut
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold import system_actions
from handrail_schemas.fold.due_work import RequestModelReplyWork, RequestSystemActionWork, Work
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id, well_formed
from handrail_schemas.rpc.replay import (
    PIECE_CHARS,
    ModelRequestQuery,
    ReconstructedModelRequestChunk,
)

ADAPTATIONS_PER_TURN = 8
CLIPPED = (
    "Some instructions or earlier messages do not fit in the model's window, so it is shown only "
    "their start and end. A larger --context-window or model is shown them whole."
)
_CUT_OFF_REASONS = ("length", "content_filter")


class CompletionCheckFailedError(HandrailError):
    """The check command or a Stop hook has rejected the agent's work too many times."""

    code = "check"


@asynccontextmanager
async def serve(
    log: EventLog, worker_config: WorkerPoolAndCapacityConfig, config: AgentModelAndCondenserConfig
) -> AsyncIterator[None]:
    async def request(data: bytes) -> ReconstructedModelRequestChunk:
        query = ModelRequestQuery.model_validate_json(data)
        generations = await inherited_history.inherited_and_own_logs(
            ConversationStore(log), query.conversation
        )
        found = await asyncio.to_thread(request_at, generations, query.step)
        text, end = found.model_dump_json(), query.offset + PIECE_CHARS
        return ReconstructedModelRequestChunk(text=text[query.offset : end], more=len(text) > end)

    drivers, subject = make_drivers(), subjects.query(log.tenant, "request")
    try:
        async with (
            ShieldedAsyncioTaskGroup() as background_tasks,
            answering(log.connection, subject, request),
        ):
            handler = partial(
                AgentHandler, config=config, drivers=drivers, background_tasks=background_tasks
            )
            async with Worker(log, "agent", worker_config, handler).running():
                yield
    finally:
        for driver in drivers.values():
            await driver.close()


class AgentHandler:
    """Takes the agent's turns in one conversation, and requests the system actions that are due."""

    def __init__(
        self,
        session: WorkerConversationSession,
        config: AgentModelAndCondenserConfig,
        drivers: Mapping[p.DriverName, ModelDriver],
        background_tasks: ShieldedAsyncioTaskGroup,
    ) -> None:
        self._session, self._state = session, session.state
        self._config, self._background_tasks = config, background_tasks
        self._history = ModelHistoryBuilder(session.state)
        self._models = ModelClient(session, self._history, config, drivers)
        self._stuck_detector, self._relay = StuckDetector(), ExternalAgentRelay(session)
        self._must_rebuild = False
        self._cooldowns: Cooldowns = {}
        self._unbilled: Cost | None = None
        """The cost of model calls that no event records yet. The next event carries it."""
        self._may_generate_title = config.titles
        self._replied_at: float | None = None
        self._warned_of: set[str] = set()

    def on_event(self, event: Event) -> None:
        if self._session.settings.agent:
            self._relay.on_event(event)
            return
        self._models.on_event(event)
        if step := self._history.on_event(event):
            self._stuck_detector.observe_step(step)
        self._must_rebuild |= requires_rebuild(event)
        if event.kind in ("message", "resume", "release", "rewind") and event.actor != "agent":
            self._stuck_detector.reset()
        elif event.kind == "nudge" and event.payload.get("pattern") in STUCK_PATTERNS:
            self._stuck_detector.record_nudge()

    async def handle(self, work: Work) -> None:
        if isinstance(work, RequestSystemActionWork):
            call = system_actions.call_for(work.moment, self._state, new_id())
            await self._record(
                p.SystemActionDuePayload(turn=work.turn, moment=work.moment, call=call), work.id
            )
            return
        assert isinstance(work, RequestModelReplyWork)
        try:
            await (self._relay.step if self._session.settings.agent else self._think)(work)
        except HandrailError as error:
            failure = p.ServiceFailurePayload(
                work=work.id, code=error.code, message=well_formed(str(error))
            )
            await self._record(failure, work.id)

    async def _think(self, work: RequestModelReplyWork) -> None:
        state, settings = self._state, self._session.settings
        if self._must_rebuild:
            await self._rebuild_history()
        if state.briefing is None:
            briefing = build_briefing(
                settings, state.guidance or p.ProjectInstructionsPayload(), state.tools.registered
            )
            await self._record(briefing, "briefing")
        if state.system_actions.failed_checks >= limits.CHECK_ATTEMPTS:
            what = (
                "A Stop hook has objected"
                if state.system_actions.stop_blocked
                else "The check has failed"
            )
            raise CompletionCheckFailedError(
                f"{what} {state.system_actions.failed_checks} times. Resume to allow as many again."
            )
        if settings.stuck_detection and (pattern := self._stuck_detector.pattern_to_nudge()):
            await self._nudge(work, pattern)
        attempts, adaptations = (
            ModelRetryAndFallbackPolicy(self._cooldowns, partial(self._show, work, "retry")),
            0,
        )
        while state.turn == work.turn:
            endpoint, *others = attempts.order(await self._models.candidates())
            model = await self._models.model(endpoint)
            await self._warn_if_retired(work, model)
            draft = self._models.draft(model)
            tokens = model.tokens(draft.size)
            try:
                if tokens > model.limit and self._config.condenser:
                    await self._condense(work, model, tokens)
                else:
                    await self._step(work, model, draft)
            except ModelError as error:
                is_recoverable = (
                    isinstance(error, ModelCapabilityExceededError)
                    and adaptations < ADAPTATIONS_PER_TURN
                )
                if is_recoverable and (adaptation := self._adaptation_for(error, model, tokens)):
                    if await self._record(adaptation, f"adaptation:{new_id()}"):
                        adaptations += 1
                else:
                    async with within_time_budget(self._session):
                        await attempts.wait_to_retry(error, endpoint, others)

    async def _warn_if_retired(
        self, work: RequestModelReplyWork, model: ModelEndpointWithLimitsAndPrices
    ) -> None:
        """The direct driver reads the catalogue only after a failure, so that it starts quickly."""
        if model.endpoint.driver == "litellm" and model.name not in self._warned_of:
            self._warned_of.add(model.name)
            if notice := await asyncio.to_thread(retirement.notice_for, model.name):
                await self._show(work, "status", notice)

    async def _rebuild_history(self) -> None:
        source, state = ConversationStore(self._session.log), self._state
        inherited = await inherited_history.read_inherited_logs(
            source.blobs, self._session.settings.heritage
        )
        read, own_events = ConversationState(state.id), list[Event]()
        while read.seq < state.seq:
            own_events += [
                event async for event in read_visible(source.log, read) if not event.void
            ]
        self._history.rebuild(
            [*inherited, [event for event in own_events if event.seq <= state.seq]]
        )
        self._models.forget_prompts()
        self._must_rebuild = False

    async def _step(
        self,
        work: RequestModelReplyWork,
        model: ModelEndpointWithLimitsAndPrices,
        draft: ModelRequestWithImageRefs,
    ) -> None:
        state, dialect = self._state, draft.target.dialect
        built = {"heard": state.inbox.count, "condensations": state.condensations}
        parent = state.last_event_id
        if self._replied_at and state.progress.steps_since_user:
            telemetry.step_time.record(time.monotonic() - self._replied_at)
        reply = await self._models.ask(model, draft, partial(self._show, work, "text"))
        self._replied_at = time.monotonic()
        self._unbilled = (self._unbilled or Cost()) + reply.cost
        reply = read_calls(reply, draft.offered, dialect.text)
        if not reply.calls and (reply.finish_reason in _CUT_OFF_REASONS or not reply.text.strip()):
            await self._ask_again(work, model, reply)
            return
        if self._may_generate_title and wants_title(state, self._history, model):
            self._may_generate_title = False
            self._background_tasks.begin(
                generate_title(self._session, self._history, self._models, model)
            )
        payload = to_payload(
            reply,
            draft.offered,
            **built,
            turn=work.turn,
            model=model.name,
            dialect=dialect,
            request_digest=draft.digest,
            request_bytes=draft.size,
            request_tokens=reply.cost.input_tokens,
        )
        await self._record(payload, work.id, parent)

    async def _ask_again(
        self,
        work: RequestModelReplyWork,
        model: ModelEndpointWithLimitsAndPrices,
        reply: ModelReply,
    ) -> None:
        """Nudges the model, or fails, after a reply that was empty or cut off before any call."""
        cut = reply.finish_reason in _CUT_OFF_REASONS
        if (
            reply.finish_reason == "content_filter"
            or self._state.progress.nudges + 1 >= limits.EMPTY_REPLIES
        ):
            error = (
                reply_cut_off(reply.finish_reason or "")
                if cut
                else unusable_reply(model.endpoint, "it was empty")
            )
            error.retry = False
            raise error
        await self._nudge(work, "cut" if cut else "empty", model.name)

    async def _nudge(self, work: RequestModelReplyWork, pattern: str, model: str = "") -> None:
        assert self._state.briefing
        text = PromptTemplates(self._state.briefing.phrases)(pattern)
        nudge = p.StuckAgentReminderPayload(turn=work.turn, pattern=pattern, text=text, model=model)
        await self._record(nudge, f"nudge:{work.turn}:{self._state.progress.nudges}")

    def _adaptation_for(
        self, error: ModelError, model: ModelEndpointWithLimitsAndPrices, tokens: int
    ) -> p.LearnedModelLimitsPayload | None:
        assert isinstance(error, ModelCapabilityExceededError)
        if error.what == "window" and not self._config.condenser:
            return None
        return model.learn(error, tokens, self._state.steps)

    async def _condense(
        self, work: RequestModelReplyWork, model: ModelEndpointWithLimitsAndPrices, tokens: int
    ) -> None:
        strategy, writer = self._config.condenser, ""
        assert strategy

        async def write(system: str, message: Callable[[int], str]) -> str:
            nonlocal writer
            await self._show(work, "status", "Summarizing the earlier steps")
            reply, writer = await self._models.ask_auxiliary(model, "summary", system, message)
            self._unbilled = (self._unbilled or Cost()) + reply.cost
            return reply.text

        condenser = HistoryCondenser(self._state, self._history, model, write)
        name = getattr(strategy, "__name__", "custom")
        cut = await call_named_plugin(f"The condenser {name}", strategy, condenser)
        if not isinstance(cut, Cut):
            raise InvalidInputError(f"The condenser {name} must give a handrail.Cut.")
        event = condenser.event(cut, tokens, name).model_copy(update={"model": writer})
        if event.clipping != self._history.condensation.clipping and event.clipping.limit:
            await self._show(work, "status", CLIPPED)
        await self._record(event, f"condensation:{event.number}")

    async def _record(self, payload: p.EventPayload, key: str, parent: str | None = None) -> bool:
        cost, self._unbilled = self._unbilled, None
        return await self._session.append(payload, key, parent, cost)

    async def _show(self, work: Work, type: str, text: str) -> None:
        await self._session.show(work, type, well_formed(text))
