"""Which endpoint a provider's own environment variables, such as OPENAI_API_KEY, are meant for.

They are meant for the base URL in that provider's URL variable, such as OPENAI_BASE_URL, and
without one for the provider's public API. They are never meant for a base URL that is only set
in Handrail's settings.
"""

import os
import re

_PUBLIC_URLS = {"openai": "https://api.openai.com", "anthropic": "https://api.anthropic.com"}
_PREFIXES = {"ollama_chat": "OLLAMA", "cohere_chat": "COHERE", "together_ai": "TOGETHERAI"}
_URL_VARIABLES = {
    "anthropic": ["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"],
    "openai": ["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    "bedrock": ["AWS_BEDROCK_RUNTIME_ENDPOINT"],
    "vertex_ai": ["VERTEXAI_API_BASE"],
}
_CREDENTIAL_NAME = re.compile("KEY|TOKEN|SECRET")
_SHORTEST_CREDENTIAL = 8


def key_variable(provider: str) -> str:
    return f"{_prefix(provider)}_API_KEY"


def url_variables(provider: str) -> list[str]:
    """The variables that move a provider's endpoint, in LiteLLM's order of precedence."""
    return _URL_VARIABLES.get(provider) or [f"{_prefix(provider)}_API_BASE"]


def is_configured(provider: str) -> bool:
    """Whether the operator has given this process a key or a URL for the provider."""
    return any(map(_value, [key_variable(provider), *url_variables(provider)]))


def is_meant_for(provider: str, base_url: str | None) -> bool:
    """Whether the provider's variables were given for this endpoint. None is its default one."""
    if not base_url:
        return True
    given = next(filter(None, map(_value, url_variables(provider))), _PUBLIC_URLS.get(provider))
    return given is not None and _root(given) == _root(base_url)


def credentials() -> dict[str, str]:
    """The variables of this process whose names suggest a credential."""
    values = {name: _value(name) for name in os.environ if _CREDENTIAL_NAME.search(name)}
    return {name: value for name, value in values.items() if len(value) >= _SHORTEST_CREDENTIAL}


def _prefix(provider: str) -> str:
    return _PREFIXES.get(provider) or re.sub(r"\W", "_", provider).upper()


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
