"""The interface of model drivers: requests, replies and errors."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal, Protocol

from handrail_agent.models import provider_environment
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import provider_of
from handrail_schemas.formats.url_credentials import without_logins
from handrail_schemas.limits import MIB, MODEL_REPLY_BYTES

Purpose = Literal["step", "summary", "title", "review"]
OnText = Callable[[str], Awaitable[None]]


async def discard_text(_: str) -> None:
    """An `OnText` callback for a reply whose text is not shown while it streams."""


@dataclass(frozen=True)
class CompletionRequest:
    """The messages, tools and options of one model call."""

    messages: list[dict[str, Any]]
    """In the Chat Completions format. Only a user message may have a list of parts, with images."""
    tools: list[dict[str, Any]]
    max_output_tokens: int | None = None
    cache_key: str | None = None
    """The conversation's id, if later requests will share this request's prefix."""
    purpose: Purpose = "step"
    encoded: bytes | None = None
    """The messages as JSON, if the caller has already encoded them."""


@dataclass
class ToolCall:
    """A tool call as the model wrote it, before any validation or repair."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    provider_fields: dict[str, Any] = field(default_factory=dict)


@dataclass
class ModelReply:
    """A model's complete reply, with its cost."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    provider_fields: dict[str, Any] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    finish_reason: str | None = None


class ModelDriver(Protocol):
    """Sends requests to model endpoints."""

    async def complete(
        self, endpoint: ModelEndpoint, request: CompletionRequest, on_text: OnText
    ) -> ModelReply:
        """Make one attempt, streaming its text. Raises ModelError, for the caller to retry."""

    async def describe(self, endpoint: ModelEndpoint) -> ModelTraits:
        """Returns what is known about the model, without calling it."""

    async def close(self) -> None: ...


class ModelError(HandrailError):
    """A model call failed. `retry` says whether the same request is worth sending again."""

    def __init__(
        self, code: str, cause: str, remedy: str, *, retry: bool, retry_after: float | None = None
    ) -> None:
        super().__init__(f"{cause.rstrip('.')}. {remedy}")
        self.code = code
        self.cause = without_logins(cause).rstrip(".")
        self.retry = retry
        self.retry_after = retry_after
        self._remedy = remedy

    def with_cause(self, sentences: str) -> "ModelError":
        cause = f"{self.cause}. {sentences}"
        return ModelError(
            self.code, cause, self._remedy, retry=self.retry, retry_after=self.retry_after
        )


class ModelCapabilityExceededError(ModelError):
    """The model rejected the request's size, tools, images or reasoning, which can be adapted."""

    def __init__(
        self,
        what: Literal["window", "tools", "images", "reasoning"],
        cause: str,
        window: int | None = None,
    ) -> None:
        super().__init__("model_request", cause, "Resume with another model.", retry=False)
        self.what = what
        self.window = window
        """The context window in tokens, if the server's error states it."""


def unreachable(endpoint: ModelEndpoint, detail: str) -> ModelError:
    cause = f"Cannot reach the model at {endpoint.where}: {_scrub(endpoint, detail)}"
    return ModelError("model_unreachable", cause, "Check the base URL and the server.", retry=True)


def unusable_reply(endpoint: ModelEndpoint, detail: str) -> ModelError:
    cause = f"The reply from {endpoint.where} was unusable: {_scrub(endpoint, detail)}"
    return ModelError("model_reply", cause, "Check the model's server.", retry=True)


def reply_timed_out(endpoint: ModelEndpoint, seconds: float) -> ModelError:
    cause = f"The reply from {endpoint.where} was not complete after {seconds:,g} seconds"
    return ModelError("model_reply", cause, "Check the model's server, and resume.", retry=False)


def too_long(endpoint: ModelEndpoint) -> ModelError:
    cause = f"The reply from {endpoint.where} is too long (over {MODEL_REPLY_BYTES // MIB} MiB)"
    remedy = "Check the model's server, or resume with --max-output-tokens."
    return ModelError("model_reply", cause, remedy, retry=False)


def reply_cut_off(reason: str) -> ModelError:
    description = "at its output limit" if reason == "length" else "by a content filter"
    remedy = "Resume to ask again, or say how to go on."
    return ModelError(
        "reply_cut", f"The model's reply was cut off {description}", remedy, retry=False
    )


def rejected(
    endpoint: ModelEndpoint, status: int, detail: str, retry_after: str | None
) -> ModelError:
    """The error for an HTTP status."""
    detail = _scrub(endpoint, detail)
    suffix = f"(HTTP {status}: {detail})" if detail else f"(HTTP {status})"
    if status in (401, 403):
        keyless = not (endpoint.api_key or endpoint.trusted)
        cause = f"{endpoint.where} {'needs a key' if keyless else 'refused the key'} {suffix}"
        return ModelError("model_key", cause, _key_advice(endpoint), retry=False)
    if 300 <= status < 400:
        cause = f"{endpoint.where} answered with a redirect (HTTP {status}), which is not followed"
        return ModelError("model_request", cause, "Set the base URL to its target.", retry=False)
    if status in (408, 409, 429) or status >= 500:
        cause = (
            f"{endpoint.where} is {'limiting requests' if status == 429 else 'failing'} {suffix}"
        )
        wait = _seconds(retry_after)
        return ModelError("model_busy", cause, "Resume later.", retry=True, retry_after=wait)
    overflow = any(words in detail.lower() for words in ("context", "too long", "too many tokens"))
    remedy = (
        "Resume with a model that has a larger window."
        if overflow
        else "Check the model's name and the base URL."
    )
    cause = f"{endpoint.where} rejected the request {suffix}"
    return ModelError("model_request", cause, remedy, retry=False)


def missing_key(endpoint: ModelEndpoint) -> ModelError:
    cause = f"There is no key for {endpoint.where}"
    return ModelError("model_key", cause, _key_advice(endpoint), retry=False)


def _key_advice(endpoint: ModelEndpoint) -> str:
    if endpoint.profile and endpoint.api_key:
        return f"Check the key of the profile {endpoint.profile}."
    if endpoint.profile:
        return f"Set api_key or api_key_variable in the profile {endpoint.profile}."
    key, model, base_url = endpoint.key_settings
    provider = provider_of(endpoint.model)
    rule = "A key is sent only to the endpoint that it was given for."
    if endpoint.api_key:
        rule = f"Check that the key is right and has not been revoked. {rule}"
    if endpoint.base_url:
        advice = f"{rule} Set {key} together with {base_url}={endpoint.where}."
        if endpoint.api_key or endpoint.trusted or "/" not in endpoint.model:
            return advice
        variable = provider_environment.url_variables(provider)[0]
        return f"{advice} To send the provider's own key there instead, set {variable} to that URL."
    key_variable = provider_environment.key_variable(provider) if "/" in endpoint.model else ""
    together = f"{key} together with {model}={endpoint.model}"
    return (
        f"{rule} Set {key_variable}, or {together}." if key_variable else f"{rule} Set {together}."
    )


def _scrub(endpoint: ModelEndpoint, detail: str) -> str:
    """Removes keys from an error, because servers quote a rejected key and errors are logged."""
    for key in [endpoint.api_key or "", *provider_environment.credentials().values()]:
        if len(key.strip()) > 3:
            detail = detail.replace(key.strip(), "[key]")
    return one_line(detail, 300)


def _seconds(retry_after: str | None) -> float | None:
    with suppress(TypeError, ValueError):
        return max(0.0, float(retry_after or ""))
    with suppress(TypeError, ValueError):
        return max(0.0, parsedate_to_datetime(retry_after or "").timestamp() - time.time())
    return None
