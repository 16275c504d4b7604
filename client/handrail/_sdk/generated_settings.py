# Generated from `ConversationSettings` by scripts/generate. Do not edit.
"""The conversation settings as keyword arguments of the SDK."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypedDict


@dataclass(frozen=True)
class AgentSettings:
    """The conversation settings that `Agent` takes."""

    model: str | None = None
    _: KW_ONLY
    base_url: str | None = None
    tool_calls: Literal["native", "text"] | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    fallbacks: Sequence[str] | None = None
    max_steps: int | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    max_seconds: float | None = None
    check: str | None = None


class AgentSettingChanges(TypedDict, total=False):
    """What can be changed in a conversation that has begun."""

    model: str | None
    base_url: str | None
    tool_calls: Literal["native", "text"] | None
    context_window: int | None
    max_output_tokens: int | None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None
    fallbacks: Sequence[str] | None
    confirm: Literal["never", "risky", "always"] | None
    mode: Literal["build", "plan"] | None
    network: Literal["off", "ask", "on"] | None
    allow_hosts: Sequence[str] | None
    max_steps: int | None
    max_cost: float | None
    max_tokens: int | None
    max_seconds: float | None
    check: str | None
