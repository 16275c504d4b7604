"""The agent's handler: when it is the model's turn, ask it once and record what it said."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from pydantic_core import to_json

from handrail_agent.briefing import brief
from handrail_agent.drivers import make_drivers
from handrail_agent.drivers.interface import Driver, ModelError, Reply, Request, broken, unfinished
from handrail_agent.endpoint import Endpoint, ModelConfig, resolve
from handrail_agent.history import History
from handrail_agent.metering import record_call
from handrail_agent.replies import to_payload
from handrail_bus import telemetry
from handrail_bus.log import Log
from handrail_bus.logs import logger
from handrail_bus.session import Session
from handrail_bus.worker import Duty, Worker
from handrail_schemas import limits
from handrail_schemas.costs import Cost
from handrail_schemas.due import Think, Work
from handrail_schemas.errors import HandrailError
from handrail_schemas.events import Event
from handrail_schemas.payloads import DriverName, Failure
from handrail_schemas.values import digest, well_formed

FIRST_WAIT_SECONDS = 0.5
EMPTY_REPLIES = 3


class StepLimit(HandrailError):
    code = "step_limit"


@asynccontextmanager
async def serve(log: Log, duty: Duty, config: ModelConfig) -> AsyncIterator[None]:
    drivers = make_drivers()
    handler = partial(AgentHandler, config=config, drivers=drivers)
    try:
        async with Worker(log, "agent", duty, handler).running():
            yield
    finally:
        for driver in drivers.values():
            await driver.close()


class AgentHandler:
    def __init__(
        self, session: Session, config: ModelConfig, drivers: Mapping[DriverName, Driver]
    ) -> None:
        self._session = session
        self._config = config
        self._drivers = drivers
        self._history = History(session.state)
        self._replied_at: float | None = None

    def see(self, event: Event) -> None:
        self._history.see(event)

    async def handle(self, work: Work) -> None:
        assert isinstance(work, Think)
        session, state = self._session, self._session.state
        if state.steps_unaided >= session.settings.max_steps:
            raise StepLimit(
                f"The agent reached its step limit, {session.settings.max_steps}, without "
                "finishing. Resume to allow as many again, or raise --max-steps."
            )
        endpoint = resolve(session.settings, self._config)
        if state.briefing is None:
            await session.append(brief(session.settings), "briefing")
        assert state.briefing

        system = {"role": "system", "content": state.briefing.system_prompt}
        request = Request([system, *self._history.messages()], state.briefing.tools)
        heard, parent = state.messages, state.last_event_id
        if self._config.log_prompts:
            logger.info("model request", model=endpoint.model, messages=request.messages)
        if self._replied_at and state.steps_unaided:
            telemetry.step_time.record(time.monotonic() - self._replied_at)
        reply, cost = await self._ask(work, endpoint, request)
        self._replied_at = time.monotonic()
        record_call(endpoint.model, cost)
        if isinstance(reply, ModelError):
            failure = Failure(work=work.id, code=reply.code, message=well_formed(str(reply)))
            await session.append(failure, work.id, parent, cost)
            return
        payload = to_payload(
            reply,
            turn=work.turn,
            heard=heard,
            model=endpoint.model,
            request_digest=digest(to_json([endpoint.model, request.messages, request.tools])),
        )
        await session.append(payload, work.id, parent, cost)

    async def _ask(
        self, work: Work, endpoint: Endpoint, request: Request
    ) -> tuple[Reply | ModelError, Cost]:
        """A usable reply, or the last error, with what all the attempts cost."""
        driver, cost, empty = self._drivers[endpoint.driver], Cost(), 0

        async def on_text(text: str) -> None:
            await self._session.show(work, "text", well_formed(text))

        attempt = 0
        while True:
            attempt += 1
            try:
                reply = await driver.complete(endpoint, request, on_text)
                cost += reply.cost
                if not reply.calls and reply.finish_reason in ("length", "content_filter"):
                    raise unfinished(reply.finish_reason)
                if reply.calls or reply.text.strip():
                    return reply, cost
                empty += 1
                raise broken(endpoint, "it was empty")
            except ModelError as error:
                if not error.retry or attempt == limits.MODEL_ATTEMPTS or empty == EMPTY_REPLIES:
                    return error, cost
                backoff = FIRST_WAIT_SECONDS * 2 ** (attempt - 1) * random.uniform(1, 1.25)
                wait = backoff if error.retry_after is None else error.retry_after
                if wait > limits.RETRY_WAIT_SECONDS:
                    return error, cost
                again = (
                    f"Trying again in {wait:.1f} s ({attempt} of {limits.MODEL_ATTEMPTS} failed)."
                )
                await self._session.show(work, "retry", well_formed(f"{error.cause}. {again}"))
                await asyncio.sleep(wait)
