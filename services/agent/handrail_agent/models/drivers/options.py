"""The request options and headers that both drivers send."""

import os
from typing import Any
from urllib.parse import urlsplit

from handrail_agent.models.drivers.interface import CompletionRequest
from handrail_agent.models.endpoint import ModelEndpoint

_CACHE_KEY_LENGTH = 64  # the most that OpenAI takes


def options(endpoint: ModelEndpoint, request: CompletionRequest) -> dict[str, Any]:
    """Returns the request's options under their Chat Completions names."""
    wanted: dict[str, Any] = {
        "reasoning_effort": endpoint.traits.reasoning_effort,
        "temperature": endpoint.traits.temperature,
    }
    if _is_openai(endpoint):  # Compatible servers reject these two or, worse, ignore them.
        wanted["max_completion_tokens"] = request.max_output_tokens
        wanted["prompt_cache_key"] = request.cache_key and request.cache_key[-_CACHE_KEY_LENGTH:]
    else:
        wanted["max_tokens"] = request.max_output_tokens
    return {name: value for name, value in wanted.items() if value is not None}


def purpose_header(request: CompletionRequest) -> dict[str, str]:
    return {} if request.purpose == "step" else {"X-Handrail-Purpose": request.purpose}


def _is_openai(endpoint: ModelEndpoint) -> bool:
    if url := endpoint.base_url:
        return f".{urlsplit(url).hostname}".endswith(".api.openai.com")
    moved = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    return endpoint.model.startswith(("openai/", "gpt-")) and not moved
