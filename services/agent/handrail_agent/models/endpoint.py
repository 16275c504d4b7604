"""Which model a conversation talks to, where, through which driver, and with which key.

Whoever creates a conversation can name an endpoint, which the agent then calls from inside the
operator's network. So the operator may list those that are allowed. The agent's key goes only to
the endpoint that its configuration names, and a provider's variables only to their own endpoint.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from handrail_agent.models import provider_environment
from handrail_schemas.config.profiles import ModelProfileConfig, ModelTraits
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import ChangeableConversationSettings, DriverName, provider_of

# These providers use only the key that they are given, and never look for other credentials.
_KEY_ONLY = ("openai", "anthropic", "hosted_vllm", "ollama", "ollama_chat")

AGENT_KEY_SETTINGS = ("HANDRAIL_MODEL_API_KEY", "HANDRAIL_MODEL", "HANDRAIL_BASE_URL")


class ModelEndpointConfigError(HandrailError):
    """The model settings are missing, malformed or not allowed."""

    code = "model_settings"


@dataclass(frozen=True)
class AgentServiceModelSettings:
    """The agent service's own settings."""

    model: str | None = None
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    driver: DriverName | None = None
    log_prompts: bool = False
    allowed: Sequence[str] | None = None
    """The other base URLs and providers that conversations may name. None allows any."""
    traits: ModelTraits = field(default_factory=ModelTraits)
    fallbacks: Sequence[str] = ()
    profiles: Mapping[str, ModelProfileConfig] = field(default_factory=dict)

    def profile(self, name: str | None) -> ModelProfileConfig | None:
        return self.profiles.get((name or "").casefold())


@dataclass(frozen=True)
class ModelEndpoint:
    """A model, with the URL, driver and key that are used to call it."""

    model: str
    base_url: str | None
    driver: DriverName
    api_key: str | None = field(default=None, repr=False)
    trusted: bool = True
    """Whether a key that is found in the environment may be sent."""
    traits: ModelTraits = field(default_factory=ModelTraits)
    profile: str | None = None
    key_settings: tuple[str, str, str] = AGENT_KEY_SETTINGS
    """The names of the settings for this model's key, name and base URL, for error messages."""

    @property
    def name(self) -> str:
        return self.profile or self.model

    @property
    def where(self) -> str:
        """The endpoint for use in messages, without any password or query that its URL holds."""
        if not self.base_url:
            return self.model
        url = urlsplit(self.base_url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def resolve(
    settings: ChangeableConversationSettings, config: AgentServiceModelSettings
) -> ModelEndpoint:
    model = settings.model or config.model
    if not model:
        raise ModelEndpointConfigError(
            "No model is configured. Set HANDRAIL_MODEL or pass --model, such as "
            "anthropic/claude-sonnet-5-5. To try Handrail without one, run `handrail demo`."
        )
    profile = config.profile(model)
    endpoint = _by_profile(model, profile) if profile else _by_name(model, settings, config)
    traits = (
        endpoint.traits.overridden_by(config.traits) if model == config.model else endpoint.traits
    )
    return replace(endpoint, traits=traits.overridden_by(settings))


def _by_profile(name: str, profile: ModelProfileConfig) -> ModelEndpoint:
    """Resolves an operator's profile. No base URL or key from other settings is mixed into it."""
    key = profile.api_key.get_secret_value() if profile.api_key else None
    if (variable := profile.api_key_variable) and not (key := os.environ.get(variable, "").strip()):
        raise ModelEndpointConfigError(
            f"The profile {name} takes its key from {variable}. Set that."
        )
    profile_config = AgentServiceModelSettings(profile.model, profile.base_url, key, profile.driver)
    endpoint = _by_name(profile.model, ChangeableConversationSettings(), profile_config)
    return replace(endpoint, traits=ModelTraits().overridden_by(profile), profile=name.casefold())


def _by_name(
    model: str, settings: ChangeableConversationSettings, config: AgentServiceModelSettings
) -> ModelEndpoint:
    provider = provider_of(model)
    same_provider = config.model is None or provider == provider_of(config.model)
    base_url = settings.base_url or (config.base_url if same_provider else None)
    _check_allowed(model, base_url, config)
    try:
        _ = urlsplit(base_url or "").port
    except ValueError as error:
        raise ModelEndpointConfigError(f"The model's base URL is malformed: {error}.") from None
    if base_url:
        configured = _same(base_url, config.base_url)
    else:
        configured = not config.base_url and provider == provider_of(config.model)
    trusted = provider_environment.is_meant_for(provider, base_url)
    if not (trusted or configured) and provider not in _KEY_ONLY:
        raise ModelEndpointConfigError(
            f"A conversation cannot choose its own endpoint for {model}. "
            "Set HANDRAIL_BASE_URL on the agent service."
        )
    can_direct = (
        provider == "openai" and bool(base_url) and not model.startswith("openai/responses/")
    )
    chosen = settings.driver or (config.driver if same_provider else None)
    driver = chosen or ("direct" if can_direct else "litellm")
    if driver == "direct" and not base_url:
        raise ModelEndpointConfigError(
            "The direct driver needs an endpoint. Set HANDRAIL_BASE_URL."
        )
    key = config.api_key if configured else None
    if not key and trusted and provider == "openai":
        key = os.environ.get("OPENAI_API_KEY", "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise ModelEndpointConfigError(
            "The model key holds a line break or odd character. Paste it again."
        )
    return ModelEndpoint(model, base_url, driver, key, trusted)


def _check_allowed(model: str, base_url: str | None, config: AgentServiceModelSettings) -> None:
    # For some providers LiteLLM calls a URL that it finds in the name, with their key.
    if model != config.model and ("://" in model or "/../" in model):
        raise ModelEndpointConfigError(
            "A model's name cannot hold a URL. Give that as the base URL."
        )
    if config.allowed is None:
        return
    provider = provider_of(model)
    if base_url and not any(_same(base_url, each) for each in (config.base_url, *config.allowed)):
        raise _not_allowed("that base URL")
    # A provider is a choice of endpoint too: it has a default one, or goes elsewhere to log in.
    ours = config.model is not None and provider == provider_of(config.model)
    if not (ours or provider in config.allowed or (base_url and provider in _KEY_ONLY)):
        raise _not_allowed(f"the provider {provider[:60]}")


def _not_allowed(what: str) -> ModelEndpointConfigError:
    return ModelEndpointConfigError(
        f"Conversations here may not use {what}. Leave it out, "
        "or add it to HANDRAIL_MODEL_ENDPOINTS on the agent service."
    )


def _same(one: str | None, other: str | None) -> bool:
    return (one or "").rstrip("/") == (other or "").rstrip("/")
