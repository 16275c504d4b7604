"""Any provider, through LiteLLM. It takes seconds to import, so that waits for the first call."""

import ast
import asyncio
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from handrail_agent.models.drivers import catalogue, claude
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelError,
    ModelReply,
    OnText,
    missing_key,
    rejected,
    too_long,
    unreachable,
    unusable_reply,
)
from handrail_agent.models.drivers.options import options, purpose_header
from handrail_agent.models.drivers.reply_assembler import (
    ModelReplyTooLongError,
    ReplyAssembler,
    error_text,
)
from handrail_agent.models.drivers.unsupported_requests import classify_error
from handrail_agent.models.drivers.usage import StreamedReplyUsageMerger
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.limits import KIB, MODEL_SILENCE_SECONDS

NO_KEY = "no-key"  # stands in for a key, so that LiteLLM does not go looking for one
_OPENAI_LIKE = ("openai/", "azure/", "hosted_vllm/")
_CLAUDE_HOSTS = ("anthropic/", "bedrock/", "vertex_ai/", "azure_ai/", "claude")
_CLAUDE_RELAYS = ("openrouter/", "litellm_proxy/")
_PRICES = ("input_price", "output_price", "cached_price")
_KEPT_CHUNKS, _KEPT_BYTES = 10_000, 256 * KIB
_CHUNKS_PER_YIELD = 32
_MISSING_KEY = re.compile(r"(?i)missing (\w+ )?(credentials|api.key)|api_key client option")


class LiteLLMDriver:
    """Calls any provider that LiteLLM supports."""

    def __init__(self) -> None:
        self._litellm: Any = None

    async def complete(
        self, endpoint: ModelEndpoint, request: CompletionRequest, on_text: OnText
    ) -> ModelReply:
        litellm = await self._loaded()
        from handrail_agent.models.drivers.litellm_http import LiteLLMCredentialGuard, guarded

        keyless = not endpoint.trusted or (
            endpoint.base_url and endpoint.model.startswith("openai/")
        )
        key = endpoint.api_key or (NO_KEY if keyless else None)
        guard = LiteLLMCredentialGuard(_provider(endpoint.model), key, endpoint.trusted)
        assembler = ReplyAssembler()
        stream: Any = None
        try:
            with guarded(guard):
                stream = await litellm.acompletion(
                    model=endpoint.model,
                    **_arguments(endpoint, request),
                    api_base=endpoint.base_url,
                    api_key=key,
                    stream=True,
                    stream_options={"include_usage": True},
                    timeout=MODEL_SILENCE_SECONDS,
                    num_retries=0,
                    max_retries=0,
                    drop_params=True,
                )
                await _read(stream, assembler, on_text)
        except Exception as error:
            if guard.overflowed or isinstance(error, ModelReplyTooLongError):
                raise too_long(endpoint) from None
            raise _translate(endpoint, error, stream is not None, guard.refusal) from None
        finally:
            with suppress(Exception):
                await stream.aclose()
        # LiteLLM makes up a finish reason for a stream that ended without one.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            raise unusable_reply(endpoint, "the stream was cut short")
        return _priced(assembler, endpoint)

    async def describe(self, endpoint: ModelEndpoint) -> ModelTraits:
        await self._loaded()
        return _traits(endpoint.model)

    async def close(self) -> None:
        if self._litellm:
            await self._litellm.close_litellm_async_clients()
            # Otherwise the next driver would be given the closed clients.
            self._litellm.in_memory_llm_clients_cache.flush_cache()

    async def _loaded(self) -> Any:
        self._litellm = self._litellm or await asyncio.to_thread(_load)
        return self._litellm


async def _read(stream: Any, assembler: ReplyAssembler, on_text: OnText) -> None:
    """Feeds the stream to the assembler, at a cost that is linear in the stream's size.

    LiteLLM keeps every chunk, at some kilobytes each, and copies all the text so far for each new
    one. It needs them only to count tokens for a server that reports none. So its copies of a
    long reply are dropped, and the caller then estimates that count.
    """
    count = dropped_at = 0
    async for chunk in stream:
        if text := assembler.add(chunk.model_dump(exclude_none=True, warnings=False)):
            await on_text(text)
        if assembler.finish_reason and assembler.usage:
            break  # all that is left is LiteLLM's own logging, which is slow
        if len(stream.chunks) > _KEPT_CHUNKS or assembler.size - dropped_at > _KEPT_BYTES:
            reports = list(filter(_reports_usage, stream.chunks))
            stream.chunks[:] = [*reports[:1], *reports[1:][-1:]]
            stream.response_uptil_now, dropped_at = "", assembler.size or 1
        count += 1
        if count % _CHUNKS_PER_YIELD == 0:
            await asyncio.sleep(0)  # chunks that have already arrived are read without a pause
    if dropped_at and not any(map(_reports_usage, stream.chunks)):
        assembler.usage = StreamedReplyUsageMerger()


def _reports_usage(chunk: Any) -> bool:
    return getattr(chunk, "usage", None) is not None


@cache
def _load() -> Any:
    # Without these, importing LiteLLM fetches files and loads the current folder's .env.
    os.environ["LITELLM_OFFLINE_MODE"] = "true"
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    import litellm

    from handrail_agent.models.drivers import litellm_http

    litellm_http.install()
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").disabled = True
    return litellm


@cache
def _catalogue() -> dict[str, catalogue.Entry]:
    """Returns a copy of LiteLLM's catalogue from before this driver registered any model."""
    return dict(_load().model_cost)


@lru_cache(maxsize=256)
def _entry(model: str) -> catalogue.Entry:
    return catalogue.entry(_catalogue(), model)


def _provider(model: str) -> str:
    """LiteLLM tells the provider of a bare name, such as gpt-6-luna, from its catalogue."""
    if "/" in model:
        return model.partition("/")[0]
    guessed = "anthropic" if model.startswith("claude") else "openai"
    return str(_entry(model).get("litellm_provider", guessed))


@lru_cache(maxsize=256)
def _traits(model: str) -> ModelTraits:
    return catalogue.traits(_entry(model))


def _arguments(endpoint: ModelEndpoint, request: CompletionRequest) -> dict[str, Any]:
    model, effort = endpoint.model, endpoint.traits.reasoning_effort
    wanted = options(endpoint, request)
    wanted |= {"messages": _copy(request.messages), "tools": _copy(request.tools) or None}
    if model.startswith("anthropic/") or "claude" in model.lower():
        _for_claude(model, wanted, bool(request.cache_key))
    if _uses_responses_api(model, endpoint.base_url, effort, bool(request.tools)):
        _for_responses(model, wanted)
    if model.startswith(("ollama/", "ollama_chat/")):
        _for_ollama(endpoint.traits, wanted)
    if not _entry(model):  # LiteLLM drops these for a model that it does not know to take them
        unsure = "reasoning_effort" if model.startswith(_OPENAI_LIKE) else "thinking"
        wanted["allowed_openai_params"] = [unsure] if unsure in wanted else None
    if header := purpose_header(request):
        wanted["extra_headers"] = header
    return wanted


def _for_claude(model: str, wanted: dict[str, Any], cacheable: bool) -> None:
    if not model.startswith(_CLAUDE_HOSTS + _CLAUDE_RELAYS):
        return
    if wanted.get("reasoning_effort", "none") != "none":
        if model.startswith(_CLAUDE_RELAYS) or _has_adaptive_thinking(model):
            wanted.pop("temperature", None)
        else:
            claude.budget_thinking(wanted["messages"], wanted)
    listed = _entry(model)
    if cacheable and (not listed or listed.get("supports_prompt_caching")):
        wanted["messages"] = claude.with_cache_marks(wanted["messages"])


def _for_ollama(traits: ModelTraits, wanted: dict[str, Any]) -> None:
    """Ollama cuts a prompt that does not fit, unless it is told to refuse it."""
    wanted["extra_body"] = {"truncate": False, "shift": False}
    if traits.context_window:
        wanted["num_ctx"] = traits.context_window


def _for_responses(model: str, wanted: dict[str, Any]) -> None:
    wanted["extra_body"] = {"store": False}
    listed = _entry(model)
    if not listed or listed.get("supports_reasoning"):  # Other models reject this option.
        wanted["extra_body"]["include"] = ["reasoning.encrypted_content"]
    if not listed:
        _register_model(model.replace("responses/", "", 1))
    for tool in wanted["tools"] or ():  # Strict mode would make every optional argument required.
        tool["function"].setdefault("strict", False)


@lru_cache(maxsize=256)
def _register_model(model: str) -> None:
    """Registers an unlisted model, for which LiteLLM would not request streaming or reasoning."""
    known = {"litellm_provider": model.partition("/")[0], "supports_native_streaming": True}
    _load().register_model({model: known | {"mode": "chat", "supports_reasoning": True}})


@lru_cache(maxsize=256)
def _has_adaptive_thinking(model: str) -> bool:
    """Whether this Claude decides for itself when to think, and takes no budget."""
    from litellm.llms.anthropic.common_utils import AnthropicModelInfo

    provider, _, name = model.partition("/") if "/" in model else ("anthropic", "", model)
    return bool(AnthropicModelInfo.is_adaptive_thinking_model(name, provider))


@lru_cache(maxsize=256)
def _uses_responses_api(model: str, base_url: str | None, effort: str | None, tools: bool) -> bool:
    """Whether LiteLLM will use the Responses API, which it picks by itself for some models."""
    provider, _, name = model.partition("/") if "/" in model else ("openai", "", model)
    if provider not in ("openai", "azure"):
        return False
    placeholder_tools = [{"type": "function", "function": {}}] if tools else None
    route, _ = _load().main.responses_api_bridge_check(
        name, provider, tools=placeholder_tools, reasoning_effort=effort, api_base=base_url
    )
    return bool(route.get("mode") == "responses")


def _priced(assembler: ReplyAssembler, endpoint: ModelEndpoint) -> ModelReply:
    listed = _traits(endpoint.model)
    prices = listed.overridden_by(endpoint.traits)
    if any(getattr(prices, name) != getattr(listed, name) for name in _PRICES):
        return assembler.reply(prices)
    # At catalogue prices, LiteLLM's own total is more accurate, because it knows the price tiers.
    reply = assembler.reply()
    if reply.cost.usd or (reply.cost.usd == 0 and endpoint.model.startswith("openrouter/")):
        return reply
    reply.cost = assembler.usage.cost(prices)
    reply.cost = reply.cost.model_copy(update={"usd": reply.cost.usd or None})
    return reply


def _copy(value: Any) -> Any:
    """LiteLLM changes what it is given, and the history must stay as the log has it."""
    return from_json(to_json(value))


def _translate(
    endpoint: ModelEndpoint, error: Exception, midstream: bool, refusal: int | None
) -> ModelError:
    error = getattr(error, "original_exception", None) or error
    text = str(getattr(error, "message", None) or error).partition("\nTraceback")[0]
    error_body = detail = re.sub(r"^(?:(?:litellm\.)?\w+(?:Error|Exception)(?::| -) *)+", "", text)
    # The detail may be the whole response body, written as a bytes literal.
    with suppress(ValueError, TypeError, SyntaxError, RecursionError):
        raw = ast.literal_eval(detail) if detail.startswith(("b'", 'b"')) else detail
        detail = error_text(json.loads(raw))
    status = None
    for origin in _origins(error):  # LiteLLM drops the body, and guesses a status from the wording
        error_body += f" {getattr(origin, 'body', None) or ''}"
        stated = getattr(origin, "status_code", None)
        status = stated if isinstance(stated, int) else status
    if "LLM Provider NOT provided" in text:
        cause = f"LiteLLM does not know who serves {endpoint.model}"
        return ModelError("model_settings", cause, "Name it as provider/model.", retry=False)
    if not refusal and _MISSING_KEY.search(text):
        return missing_key(endpoint)
    if midstream and not refusal:
        return classify_error(unusable_reply(endpoint, detail), error_body)
    lost = type(error).__name__ in ("APIConnectionError", "Timeout")
    lost = lost or bool(re.search("Connection error|Cannot connect", text))
    status = refusal or status
    if status is None or (lost and not refusal):
        return classify_error(unreachable(endpoint, detail), error_body)
    headers = getattr(error, "litellm_response_headers", None) or {}
    return classify_error(
        rejected(endpoint, status, detail, headers.get("retry-after")), error_body, status
    )


def _origins(error: BaseException | None) -> Iterator[BaseException]:
    while error and not isinstance(error, ModelError):  # A ModelError is from an earlier attempt.
        yield error
        error = error.__context__
