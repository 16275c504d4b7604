"""Which model a conversation talks to, where, through which driver, and with which key.

Whoever creates a conversation can name any endpoint. So the agent's key, and the providers' key
variables, go only to the endpoint that the agent's own configuration names.
"""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from handrail_schemas.errors import HandrailError
from handrail_schemas.payloads import Created, DriverName, provider_of

# Providers that authenticate by the key that they are handed, and never by one that they find.
_KEY_ONLY = ("openai", "anthropic", "hosted_vllm", "ollama", "ollama_chat")


class BadModelSettings(HandrailError):
    code = "model_settings"


@dataclass(frozen=True)
class ModelConfig:
    """The agent service's own settings."""

    model: str | None = None
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    driver: DriverName | None = None
    log_prompts: bool = False


@dataclass(frozen=True)
class Endpoint:
    model: str
    base_url: str | None
    driver: DriverName
    api_key: str | None = field(default=None, repr=False)
    trusted: bool = True
    """Whether a key that is found in the environment may be sent."""

    @property
    def where(self) -> str:
        """For messages: without any password or query that the URL holds."""
        if not self.base_url:
            return self.model
        url = urlsplit(self.base_url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def resolve(settings: Created, config: ModelConfig) -> Endpoint:
    model = settings.model or config.model
    if not model:
        raise BadModelSettings(
            "No model is configured. Set HANDRAIL_MODEL or pass --model, such as "
            "anthropic/claude-sonnet-4-5. To try Handrail without one, run `handrail demo`."
        )
    provider = provider_of(model)
    same_provider = config.model is None or provider == provider_of(config.model)
    base_url = settings.base_url or (config.base_url if same_provider else None)
    configured = _same(base_url, config.base_url) and (same_provider or bool(base_url))
    trusted = configured or not base_url
    if not trusted and provider not in _KEY_ONLY:
        raise BadModelSettings(
            f"A conversation cannot choose its own endpoint for {model}. "
            "Set HANDRAIL_BASE_URL on the agent service."
        )
    lean = provider == "openai" and bool(base_url)
    driver = settings.driver or config.driver or ("direct" if lean else "litellm")
    if driver == "direct" and not base_url:
        raise BadModelSettings("The direct driver needs an endpoint. Set HANDRAIL_BASE_URL.")
    key = config.api_key if configured else None
    if not key and trusted and provider == "openai":
        key = os.environ.get("OPENAI_API_KEY", "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise BadModelSettings("The model key holds a line break or odd character. Paste it again.")
    return Endpoint(model, base_url, driver, key, trusted)


def _same(one: str | None, other: str | None) -> bool:
    return (one or "").rstrip("/") == (other or "").rstrip("/")
