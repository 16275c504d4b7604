"""Chooses a conversation's model, and calls it within the conversation's budget."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace

from handrail_agent import routing
from handrail_agent.config import AgentConfig
from handrail_agent.drivers.interface import (
    Driver,
    ModelError,
    OnText,
    Purpose,
    Reply,
    Request,
    unshown,
)
from handrail_agent.endpoint import BadModelSettings, Endpoint
from handrail_agent.history import History
from handrail_agent.metering import record_call
from handrail_agent.models import Experiences, Model
from handrail_agent.pictures import Pictures
from handrail_agent.prompt import Draft, Prompt
from handrail_agent.routing import Routing
from handrail_agent.time_budget import within_time_budget
from handrail_agent.wording import Voice
from handrail_bus.logs import logger
from handrail_bus.session import Session
from handrail_bus.tasks import users_code
from handrail_schemas import budgets
from handrail_schemas.events import Event
from handrail_schemas.payloads import DriverName

KEPT_PROMPTS = 3


class Consulting:
    """Makes the model calls of one conversation, and caches a prompt builder for each target."""

    def __init__(
        self,
        session: Session,
        history: History,
        config: AgentConfig,
        drivers: Mapping[DriverName, Driver],
    ) -> None:
        self._session, self._state, self._history = session, session.state, history
        self._config, self._drivers = config, drivers
        self._experiences = Experiences()
        self._pictures = Pictures(session.log.blobs)
        self._prompts: dict[Voice, Prompt] = {}

    def see(self, event: Event) -> None:
        self._experiences.see(event)
        if event.kind == "condensation":
            self.forget_prompts()

    def forget_prompts(self) -> None:
        self._prompts.clear()

    async def model(self, endpoint: Endpoint) -> Model:
        catalogue = await self._drivers[endpoint.driver].describe(endpoint)
        return Model(endpoint, catalogue, self._experiences.of(endpoint))

    def draft(self, model: Model, voice: Voice | None = None) -> Draft:
        assert self._state.briefing
        if (voice := voice or model.voice) not in self._prompts:
            if len(self._prompts) == KEPT_PROMPTS:
                self._prompts.clear()
            self._prompts[voice] = Prompt(self._history, self._state.briefing, voice)
        return self._prompts[voice].draft()

    async def candidates(self) -> list[Endpoint]:
        """Returns the endpoint for the next request, followed by its fallbacks."""
        settings, models = self._session.settings, self._config.models
        name, endpoint = routing.own_model(settings, models)
        if (picked := await self._route(name, endpoint)) != name:
            endpoint = routing.named(picked, models)
        return [endpoint, *routing.fallbacks(picked, settings, models)]

    async def ask(self, model: Model, draft: Draft, on_text: OnText) -> Reply:
        messages = await self._pictures.inline(draft.messages) if draft.images else draft.messages
        encoded = None if draft.images else draft.encoded
        request = Request(messages, draft.tools, cache_key=self._state.id, encoded=encoded)
        return await self._send(model, request, draft.size, on_text)

    async def aside(
        self, model: Model, purpose: Purpose, system: str, message: Callable[[int], str]
    ) -> tuple[Reply, str]:
        """Asks for a summary or a title. Returns the reply and the name of the model used."""

        async def ask(writer: Model) -> tuple[Reply, str]:
            writer = writer.for_plain_text()
            asked = message(writer.bytes(writer.limit * 0.8) - len(system))
            messages = [{"role": "system", "content": system}, {"role": "user", "content": asked}]
            size = len(f"{system}{asked}".encode())
            reply = await self._send(writer, Request(messages, [], purpose=purpose), size, unshown)
            return replace(reply, text=reply.text.rpartition("</think>")[2]), writer.name

        if name := self._config.summary_model:
            try:
                return await ask(await self.model(routing.named(name, self._config.models)))
            except ModelError as error:
                logger.warning("the summary model failed", model=name, error=error.cause)
        return await ask(model)

    async def _route(self, name: str, endpoint: Endpoint) -> str:
        router, profile = self._config.router, self._config.models.profile(name)
        if not (router or (profile and (profile.with_images or profile.when_long))):
            return name
        model = await self.model(endpoint)
        with_images = model.voice.dialect.model_copy(update={"images": True})
        draft = self.draft(model, replace(model.voice, dialect=with_images))
        request = Routing(
            model=name,
            step=self._state.steps + 1,
            tokens=model.tokens(draft.size),
            images=draft.images,
            messages=deepcopy(draft.messages) if router else [],
        )
        name = routing.by_profile(request, model.limit, self._config.models)
        picked = router and await users_code("The router", router, replace(request, model=name))
        if not isinstance(picked, str | None):
            raise BadModelSettings("The router must give a model's or profile's name, or None.")
        return picked or name

    async def _send(self, model: Model, request: Request, size: int, on_text: OnText) -> Reply:
        tokens = model.tokens(size)
        budgets.check(self._state, self._session.now, model.name, tokens, model.price(tokens))
        if self._config.models.log_prompts:
            logger.info("model request", model=model.name, messages=request.messages)
        request = replace(request, max_output_tokens=model.allowance(tokens))
        driver = self._drivers[model.endpoint.driver]
        async with within_time_budget(self._session):
            reply = await driver.complete(model.endpoint, request, on_text)
        if not reply.cost.tokens:
            reply.cost = model.estimate(size, reply)
        record_call(model.name, reply.cost)
        return reply
