"""Limits the model endpoints that a gateway key may name, unless it is an admin's key.

The agent service calls a conversation's endpoint from inside the operator's network, and puts
the answer on the log. So such a key chooses only among endpoints that the operator has named.
"""

from collections.abc import Mapping
from typing import Any

from handrail._settings import Settings
from handrail_agent.models import provider_environment
from handrail_schemas.events.payloads import provider_of

_PUBLIC_PROVIDERS = ("openai", "anthropic")
"""Their default endpoints are on the internet. Many others default to a port of localhost."""


def unnamed_endpoint(settings: Settings, requested: Mapping[str, Any]) -> str | None:
    """Describes what a conversation's settings ask for that the operator has not named, if any."""
    if "*" in settings.model_endpoints:
        return None
    base_url = requested.get("base_url")
    if base_url and base_url.rstrip("/") not in _named_urls(settings):
        return "that base URL"
    model, fallbacks = requested.get("model"), requested.get("fallbacks") or []
    if base_url and provider_of(model) in _PUBLIC_PROVIDERS:
        model = None
    for name in filter(None, [model, *fallbacks]):
        if not _is_named_model(settings, name):
            return f"the provider {provider_of(name)[:60]}"
    return None


def _named_urls(settings: Settings) -> set[str]:
    profile_urls = [profile.base_url for profile in settings.profiles.values()]
    urls = [settings.base_url, *profile_urls, *settings.model_endpoints]
    return {url.rstrip("/") for url in urls if url}


def _is_named_model(settings: Settings, name: str) -> bool:
    provider = provider_of(name)
    configured = [provider_of(each) for each in (settings.model, *settings.fallbacks) if each]
    return (
        name.casefold() in settings.profiles
        or provider in (*configured, *settings.model_endpoints)
        or provider_environment.is_configured(provider)
    )
