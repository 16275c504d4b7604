"""Chooses the model for a request, and the fallbacks to try after it."""

from dataclasses import replace

from handrail_agent.models.endpoint import AgentServiceModelSettings, ModelEndpoint, resolve
from handrail_schemas.config.router import Routing
from handrail_schemas.events.payloads import (
    ChangeableConversationSettings,
    ConversationCreatedPayload,
    provider_of,
)


def own_model(
    settings: ConversationCreatedPayload, config: AgentServiceModelSettings
) -> tuple[str, ModelEndpoint]:
    """Returns the conversation's model, or that of its sub-agent type.

    A sub-agent type may come from a repository, so it can name only a profile or a model of the
    conversation's own provider.
    """
    name = settings.model or config.model or ""
    wanted = settings.lineage.agent.model if settings.lineage else None
    if wanted and config.profile(wanted):
        return wanted, resolve_operator_model(wanted, config)
    provider = None if config.profile(name) else provider_of(name)
    if wanted and "/" in wanted and provider_of(wanted) == provider:
        override = ChangeableConversationSettings(
            model=wanted, base_url=settings.base_url, driver=settings.driver
        )
        return wanted, resolve(override, config)
    return name, resolve(settings, config)


def resolve_operator_model(name: str, config: AgentServiceModelSettings) -> ModelEndpoint:
    """Resolves a model that the operator chose, to which the allow-list does not apply."""
    return resolve(ChangeableConversationSettings(model=name), replace(config, allowed=None))


def by_profile(routing: Routing, limit: int, config: AgentServiceModelSettings) -> str:
    """`limit` is the size past which the conversation's own model needs a condensation."""
    if profile := config.profile(routing.model):
        if routing.images and profile.with_images:
            return profile.with_images
        if profile.when_long and routing.tokens > (profile.long_tokens or limit):
            return profile.when_long
    return routing.model


def fallbacks(
    name: str, settings: ConversationCreatedPayload, config: AgentServiceModelSettings
) -> list[ModelEndpoint]:
    profile = config.profile(name)
    operators = [*(profile.fallbacks if profile else ()), *config.fallbacks]
    return [
        resolve_operator_model(each, config)
        if each in operators
        else resolve(ChangeableConversationSettings(model=each), config)
        for each in settings.fallbacks or dict.fromkeys(operators)
    ]
