"""Chooses a conversation's model, and calls it within the conversation's budget."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace

from handrail_agent.config import AgentModelAndCondenserConfig
from handrail_agent.history.history import ModelHistoryBuilder
from handrail_agent.models import routing
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelDriver,
    ModelError,
    ModelReply,
    OnText,
    Purpose,
    discard_text,
)
from handrail_agent.models.endpoint import ModelEndpoint, ModelEndpointConfigError
from handrail_agent.models.metrics import record_call
from handrail_agent.models.model import LearnedLimitsByModel, ModelEndpointWithLimitsAndPrices
from handrail_agent.models.time_budget import within_time_budget
from handrail_agent.prompt.builder import ModelRequestWithImageRefs, PromptBuilder
from handrail_agent.prompt.images import ImageInliner
from handrail_agent.prompt.renderer import PromptTargetModel
from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.logger import logger
from handrail_common.tasks import call_named_plugin
from handrail_schemas.config.router import Routing
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import DriverName
from handrail_schemas.fold import budgets

KEPT_PROMPTS = 3


class ModelClient:
    """Makes the model calls of one conversation, and caches a prompt builder for each target."""

    def __init__(
        self,
        session: WorkerConversationSession,
        history: ModelHistoryBuilder,
        config: AgentModelAndCondenserConfig,
        drivers: Mapping[DriverName, ModelDriver],
    ) -> None:
        self._session, self._state, self._history = session, session.state, history
        self._config, self._drivers = config, drivers
        self._learned_limits = LearnedLimitsByModel()
        self._image_inliner = ImageInliner(session.log.blobs)
        self._prompts: dict[PromptTargetModel, PromptBuilder] = {}

    def on_event(self, event: Event) -> None:
        self._learned_limits.on_event(event)
        if event.kind == "condensation":
            self.forget_prompts()

    def forget_prompts(self) -> None:
        self._prompts.clear()

    async def model(self, endpoint: ModelEndpoint) -> ModelEndpointWithLimitsAndPrices:
        catalogue = await self._drivers[endpoint.driver].describe(endpoint)
        return ModelEndpointWithLimitsAndPrices(
            endpoint, catalogue, self._learned_limits.of(endpoint)
        )

    def draft(
        self, model: ModelEndpointWithLimitsAndPrices, target: PromptTargetModel | None = None
    ) -> ModelRequestWithImageRefs:
        assert self._state.briefing
        if (target := target or model.target) not in self._prompts:
            if len(self._prompts) == KEPT_PROMPTS:
                self._prompts.clear()
            self._prompts[target] = PromptBuilder(self._history, self._state.briefing, target)
        return self._prompts[target].draft()

    async def candidates(self) -> list[ModelEndpoint]:
        """Returns the endpoint for the next request, followed by its fallbacks."""
        settings, models = self._session.settings, self._config.models
        name, endpoint = routing.own_model(settings, models)
        if (picked := await self._route(name, endpoint)) != name:
            endpoint = routing.resolve_operator_model(picked, models)
        return [endpoint, *routing.fallbacks(picked, settings, models)]

    async def ask(
        self,
        model: ModelEndpointWithLimitsAndPrices,
        draft: ModelRequestWithImageRefs,
        on_text: OnText,
    ) -> ModelReply:
        messages = (
            await self._image_inliner.inline(draft.messages) if draft.images else draft.messages
        )
        encoded = None if draft.images else draft.encoded
        request = CompletionRequest(
            messages, draft.tools, cache_key=self._state.id, encoded=encoded
        )
        return await self._send(model, request, draft.size, on_text)

    async def ask_auxiliary(
        self,
        model: ModelEndpointWithLimitsAndPrices,
        purpose: Purpose,
        system: str,
        message: Callable[[int], str],
    ) -> tuple[ModelReply, str]:
        """Asks for a summary or a title. Returns the reply and the name of the model used."""

        async def ask(auxiliary_model: ModelEndpointWithLimitsAndPrices) -> tuple[ModelReply, str]:
            auxiliary_model = auxiliary_model.for_plain_text()
            prompt = message(auxiliary_model.bytes(auxiliary_model.limit * 0.8) - len(system))
            messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
            size = len(f"{system}{prompt}".encode())
            reply = await self._send(
                auxiliary_model,
                CompletionRequest(messages, [], purpose=purpose),
                size,
                discard_text,
            )
            return replace(reply, text=reply.text.rpartition("</think>")[2]), auxiliary_model.name

        if name := self._config.summary_model:
            try:
                return await ask(
                    await self.model(routing.resolve_operator_model(name, self._config.models))
                )
            except ModelError as error:
                logger.warning("the summary model failed", model=name, error=error.cause)
        return await ask(model)

    async def _route(self, name: str, endpoint: ModelEndpoint) -> str:
        router, profile = self._config.router, self._config.models.profile(name)
        if not (router or (profile and (profile.with_images or profile.when_long))):
            return name
        model = await self.model(endpoint)
        with_images = model.target.dialect.model_copy(update={"images": True})
        draft = self.draft(model, replace(model.target, dialect=with_images))
        request = Routing(
            model=name,
            step=self._state.steps + 1,
            tokens=model.tokens(draft.size),
            images=draft.images,
            messages=deepcopy(draft.messages) if router else [],
        )
        name = routing.by_profile(request, model.limit, self._config.models)
        picked = router and await call_named_plugin(
            "The router", router, replace(request, model=name)
        )
        if not isinstance(picked, str | None):
            raise ModelEndpointConfigError(
                "The router must give a model's or profile's name, or None."
            )
        return picked or name

    async def _send(
        self,
        model: ModelEndpointWithLimitsAndPrices,
        request: CompletionRequest,
        size: int,
        on_text: OnText,
    ) -> ModelReply:
        tokens = model.tokens(size)
        budgets.check(self._state, self._session.now, model.name, tokens, model.price(tokens))
        if self._config.models.log_prompts:
            logger.info("model request", model=model.name, messages=request.messages)
        request = replace(request, max_output_tokens=model.output_allowance(tokens))
        driver = self._drivers[model.endpoint.driver]
        async with within_time_budget(self._session):
            reply = await driver.complete(model.endpoint, request, on_text)
        if not reply.cost.tokens:
            reply.cost = model.estimate(size, reply)
        record_call(model.name, reply.cost)
        return reply
