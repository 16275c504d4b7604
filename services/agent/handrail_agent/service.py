"""The agent's handler: when it is the model's turn, ask it and record what it said.

Every other decision (a nudge, a condensation, an adaptation to the model) is an event too, and the
request is rebuilt from the log. So another worker can continue from any point.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from handrail_agent.attempts import Attempts, Shunned
from handrail_agent.briefing import Phrases, brief
from handrail_agent.condenser import Condensing, Cut
from handrail_agent.config import AgentConfig
from handrail_agent.consulting import Consulting
from handrail_agent.drivers import make_drivers, retirement
from handrail_agent.drivers.interface import Driver, Misfit, ModelError, Reply, broken, unfinished
from handrail_agent.history import History, begins_anew
from handrail_agent.models import Model
from handrail_agent.prompt import Draft
from handrail_agent.relay import Relay
from handrail_agent.replay import request_at
from handrail_agent.replies import to_payload
from handrail_agent.stuck import SIGNS, Vigil
from handrail_agent.textual import read_calls
from handrail_agent.time_budget import within_time_budget
from handrail_agent.titles import entitle, wants_title
from handrail_bus import heritage, telemetry
from handrail_bus.conversations import Conversations
from handrail_bus.log import Log
from handrail_bus.queries import answering
from handrail_bus.session import Session
from handrail_bus.tasks import Chores, users_code
from handrail_bus.worker import Duty, Worker
from handrail_schemas import limits, payloads as p, routines, subjects
from handrail_schemas.costs import Cost
from handrail_schemas.due import Arrange, Think, Work
from handrail_schemas.errors import HandrailError, Invalid, NotFound
from handrail_schemas.events import Event
from handrail_schemas.rerun import PIECE_CHARS, RequestPiece, RequestQuery
from handrail_schemas.state import State
from handrail_schemas.values import new_id, well_formed

LESSONS_PER_TURN = 8
CLIPPED = (
    "Some instructions or earlier messages do not fit in the model's window, so it is shown only "
    "their start and end. A larger --context-window or model is shown them whole."
)
_CUT = ("length", "content_filter")


class CheckFailed(HandrailError):
    """The check command or a Stop hook has rejected the agent's work too many times."""

    code = "check"


@asynccontextmanager
async def serve(log: Log, duty: Duty, config: AgentConfig) -> AsyncIterator[None]:
    async def request(data: bytes) -> RequestPiece:
        query = RequestQuery.model_validate_json(data)
        generations = await heritage.generations(Conversations(log), query.conversation)
        try:
            found = await asyncio.to_thread(request_at, generations, query.step)
        except NotFound:
            return RequestPiece(text="", more=False)
        text, end = found.model_dump_json(), query.offset + PIECE_CHARS
        return RequestPiece(text=text[query.offset : end], more=len(text) > end)

    drivers, subject = make_drivers(), subjects.query(log.tenant, "request")
    try:
        async with Chores() as chores, answering(log.connection, subject, request):
            handler = partial(AgentHandler, config=config, drivers=drivers, chores=chores)
            async with Worker(log, "agent", duty, handler).running():
                yield
    finally:
        for driver in drivers.values():
            await driver.close()


class AgentHandler:
    """Takes the agent's turns in one conversation, and requests the system actions that are due."""

    def __init__(
        self,
        session: Session,
        config: AgentConfig,
        drivers: Mapping[p.DriverName, Driver],
        chores: Chores,
    ) -> None:
        self._session, self._state = session, session.state
        self._config, self._chores = config, chores
        self._history = History(session.state)
        self._models = Consulting(session, self._history, config, drivers)
        self._vigil, self._relay = Vigil(), Relay(session)
        self._must_relive = False
        self._shunned: Shunned = {}
        self._unbilled: Cost | None = None
        """The cost of model calls that no event records yet. The next event carries it."""
        self._may_entitle = config.titles
        self._replied_at: float | None = None
        self._warned_of: set[str] = set()

    def see(self, event: Event) -> None:
        if self._session.settings.agent:
            self._relay.see(event)
            return
        self._models.see(event)
        if step := self._history.see(event):
            self._vigil.see(step)
        self._must_relive |= begins_anew(event)
        if event.kind in ("message", "resume", "release", "rewind") and event.actor != "agent":
            self._vigil.reset()
        elif event.kind == "nudge" and event.payload.get("pattern") in SIGNS:
            self._vigil.nudged()

    async def handle(self, work: Work) -> None:
        if isinstance(work, Arrange):
            call = routines.call_for(work.moment, self._state, new_id())
            await self._record(p.Routine(turn=work.turn, moment=work.moment, call=call), work.id)
            return
        assert isinstance(work, Think)
        try:
            await (self._relay.step if self._session.settings.agent else self._think)(work)
        except HandrailError as error:
            failure = p.Failure(work=work.id, code=error.code, message=well_formed(str(error)))
            await self._record(failure, work.id)

    async def _think(self, work: Think) -> None:
        state, settings = self._state, self._session.settings
        if self._must_relive:
            await self._relive()
        if state.briefing is None:
            briefing = brief(settings, state.guidance or p.Guidance(), state.registered)
            await self._record(briefing, "briefing")
        if state.failed_checks >= limits.CHECK_ATTEMPTS:
            what = "A Stop hook has objected" if state.stop_blocked else "The check has failed"
            raise CheckFailed(f"{what} {state.failed_checks} times. Resume to allow as many again.")
        if settings.stuck_detection and (pattern := self._vigil.concern()):
            await self._nudge(work, pattern)
        attempts, lessons = Attempts(self._shunned, partial(self._show, work, "retry")), 0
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
                curable = isinstance(error, Misfit) and lessons < LESSONS_PER_TURN
                if curable and (lesson := self._lesson(error, model, tokens)):
                    if await self._record(lesson, f"adaptation:{new_id()}"):
                        lessons += 1
                else:
                    async with within_time_budget(self._session):
                        await attempts.after(error, endpoint, others)

    async def _warn_if_retired(self, work: Think, model: Model) -> None:
        """The direct driver reads the catalogue only after a failure, so that it starts quickly."""
        if model.endpoint.driver == "litellm" and model.name not in self._warned_of:
            self._warned_of.add(model.name)
            if notice := await asyncio.to_thread(retirement.notice_for, model.name):
                await self._show(work, "status", notice)

    async def _relive(self) -> None:
        source, state = Conversations(self._session.log), self._state
        inherited = await heritage.inherited(source.blobs, self._session.settings.heritage)
        read, own = State(state.id), list[Event]()
        while read.seq < state.seq:
            own += [event async for event in source.read(read) if not event.void]
        self._history.relive([*inherited, [event for event in own if event.seq <= state.seq]])
        self._models.forget_prompts()
        self._must_relive = False

    async def _step(self, work: Think, model: Model, draft: Draft) -> None:
        state, dialect = self._state, draft.voice.dialect
        built = {"heard": state.messages, "condensations": state.condensations}
        parent = state.last_event_id
        if self._replied_at and state.steps_unaided:
            telemetry.step_time.record(time.monotonic() - self._replied_at)
        reply = await self._models.ask(model, draft, partial(self._show, work, "text"))
        self._replied_at = time.monotonic()
        self._unbilled = (self._unbilled or Cost()) + reply.cost
        reply = read_calls(reply, draft.offered, dialect.text)
        if not reply.calls and (reply.finish_reason in _CUT or not reply.text.strip()):
            await self._ask_again(work, model, reply)
            return
        if self._may_entitle and wants_title(state, self._history, model):
            self._may_entitle = False
            self._chores.begin(entitle(self._session, self._history, self._models, model))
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

    async def _ask_again(self, work: Think, model: Model, reply: Reply) -> None:
        """Nudges the model, or fails, after a reply that was empty or cut off before any call."""
        cut = reply.finish_reason in _CUT
        if (
            reply.finish_reason == "content_filter"
            or self._state.nudges + 1 >= limits.EMPTY_REPLIES
        ):
            error = (
                unfinished(reply.finish_reason or "")
                if cut
                else broken(model.endpoint, "it was empty")
            )
            error.retry = False
            raise error
        await self._nudge(work, "cut" if cut else "empty", model.name)

    async def _nudge(self, work: Think, pattern: str, model: str = "") -> None:
        assert self._state.briefing
        text = Phrases(self._state.briefing.phrases)(pattern)
        nudge = p.Nudge(turn=work.turn, pattern=pattern, text=text, model=model)
        await self._record(nudge, f"nudge:{work.turn}:{self._state.nudges}")

    def _lesson(self, error: ModelError, model: Model, tokens: int) -> p.Adaptation | None:
        assert isinstance(error, Misfit)
        if error.what == "window" and not self._config.condenser:
            return None
        return model.learn(error, tokens, self._state.steps)

    async def _condense(self, work: Think, model: Model, tokens: int) -> None:
        strategy, writer = self._config.condenser, ""
        assert strategy

        async def write(system: str, message: Callable[[int], str]) -> str:
            nonlocal writer
            await self._show(work, "status", "Summarizing the earlier steps")
            reply, writer = await self._models.aside(model, "summary", system, message)
            self._unbilled = (self._unbilled or Cost()) + reply.cost
            return reply.text

        past = Condensing(self._state, self._history, model, write)
        name = getattr(strategy, "__name__", "custom")
        cut = await users_code(f"The condenser {name}", strategy, past)
        if not isinstance(cut, Cut):
            raise Invalid(f"The condenser {name} must give a handrail.Cut.")
        event = past._event(cut, tokens, name).model_copy(update={"model": writer})
        if event.clipping != self._history.condensation.clipping and event.clipping.limit:
            await self._show(work, "status", CLIPPED)
        await self._record(event, f"condensation:{event.number}")

    async def _record(self, payload: p.Payload, key: str, parent: str | None = None) -> bool:
        cost, self._unbilled = self._unbilled, None
        return await self._session.append(payload, key, parent, cost)

    async def _show(self, work: Work, type: str, text: str) -> None:
        await self._session.show(work, type, well_formed(text))
