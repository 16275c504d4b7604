"""Any provider, through LiteLLM. It takes seconds to import, so that waits for the first call."""

import asyncio
import logging
import os
import re
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic_core import from_json, to_json

from handrail_agent.drivers.chunks import Assembly
from handrail_agent.drivers.interface import (
    ModelError,
    OnText,
    Reply,
    Request,
    broken,
    rejected,
    unreachable,
)
from handrail_agent.endpoint import Endpoint
from handrail_agent.profiles import Traits
from handrail_schemas.limits import MODEL_SILENCE_SECONDS

NO_KEY = "no-key"  # stands in for a key, so that LiteLLM does not go looking for one


class LiteLLMDriver:
    def __init__(self) -> None:
        self._litellm: Any = None

    async def complete(self, endpoint: Endpoint, request: Request, on_text: OnText) -> Reply:
        litellm = self._litellm = self._litellm or await asyncio.to_thread(_load)
        keyless = not endpoint.trusted or (
            endpoint.base_url and endpoint.model.startswith("openai/")
        )
        assembly, chunks = Assembly(), []
        stream: Any = None
        try:
            stream = await litellm.acompletion(
                model=endpoint.model,
                messages=_copy(request.messages),
                tools=_copy(request.tools) or None,
                api_base=endpoint.base_url,
                api_key=endpoint.api_key or (NO_KEY if keyless else None),
                stream=True,
                stream_options={"include_usage": True},
                timeout=MODEL_SILENCE_SECONDS,
                num_retries=0,
                max_retries=0,
                drop_params=True,
            )
            async for chunk in stream:
                chunks.append(chunk)
                if text := assembly.add(chunk.model_dump(exclude_none=True, warnings=False)):
                    await on_text(text)
                if assembly.finish_reason and assembly.usage:
                    break  # all that is left is LiteLLM's own logging, which is slow
        except Exception as error:
            raise _translate(endpoint, error, midstream=stream is not None) from None
        finally:
            with suppress(Exception):
                await stream.aclose()
        # LiteLLM makes up a finish reason for a stream that ended without one.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            raise broken(endpoint, "the stream was cut short")
        reply = assembly.reply()
        if "thinking_blocks" in reply.provider_fields:  # they come in pieces that must be joined
            whole = litellm.stream_chunk_builder(chunks).choices[0].message.model_dump()
            reply.provider_fields["thinking_blocks"] = whole.get("thinking_blocks") or []
            reply.provider_fields.get("provider_specific_fields", {}).pop("thinking_blocks", None)
        return reply

    async def describe(self, endpoint: Endpoint) -> Traits:
        return Traits()

    async def close(self) -> None:
        if self._litellm:
            await self._litellm.close_litellm_async_clients()


@cache
def _load() -> Any:
    # Or it fetches files as it is imported, and loads the .env of whichever folder this is.
    os.environ["LITELLM_OFFLINE_MODE"] = "true"
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    import litellm

    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").disabled = True
    return litellm


def _copy(value: Any) -> Any:
    """LiteLLM changes what it is given, and the history must stay as the log has it."""
    return from_json(to_json(value))


def _translate(endpoint: Endpoint, error: Exception, midstream: bool) -> ModelError:
    error = getattr(error, "original_exception", None) or error
    text = str(getattr(error, "message", None) or error).partition("\nTraceback")[0]
    detail = re.sub(r"^(?:(?:litellm\.)?\w+(?:Error|Exception)(?::| -) *)+", "", text)
    status = getattr(error, "status_code", None)
    if "LLM Provider NOT provided" in text:
        cause = f"LiteLLM does not know who serves {endpoint.model}"
        return ModelError("model_settings", cause, "Name it as provider/model.", retry=False)
    if midstream:
        return broken(endpoint, detail)
    lost = type(error).__name__ in ("APIConnectionError", "Timeout")
    if lost or not isinstance(status, int) or re.search("Connection error|Cannot connect", text):
        return unreachable(endpoint, detail)
    headers = getattr(error, "litellm_response_headers", None) or {}
    return rejected(endpoint, status, detail, headers.get("retry-after"))
