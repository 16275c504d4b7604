"""The agent service's payloads. From these, any worker can rebuild each model request."""

from typing import Annotated, Any, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.events.payloads.base import (
    Count,
    EventPayload,
    ModelReplyToolCallRecord,
    Name,
)
from handrail_schemas.events.payloads.guidance import HookEvent
from handrail_schemas.events.payloads.kinds import event_kind

Moment = Literal["check", "mcp_server", "mcp_tools", "clone", "setup"] | HookEvent


@event_kind("briefing", actors=("agent",))
class SystemPromptAndToolsPayload(EventPayload):
    """The fixed start of every model request, recorded before the first one."""

    system_prompt: str
    tools: list[dict[str, Any]]
    compact_prompt: str = ""
    """The system prompt for a model with a small context window, which also gets `compact_tools`.
    """
    compact_tools: list[dict[str, Any]] = Field(default_factory=list)
    phrases: dict[str, str] = Field(default_factory=dict)
    """The other texts that Handrail itself may send to the model."""
    version: str


class ModelRequestFormatOptions(EventPayload):
    """How a request was formatted for its model."""

    text: bool = False
    """Whether tools and calls were written as text."""
    compact: bool = False
    images: bool = True
    step_chars: Count = 0
    """The limit on the characters shown of one step's results. 0 means no limit."""


@event_kind("message", actors=("agent",), wakes=("runtime",))
class AgentMessagePayload(EventPayload):
    """A model reply without tool calls. It hands the turn to the user."""

    turn: int
    """The turn that this reply answers. A reply to any turn but the open one is void."""
    heard: int
    """How many user messages and Handrail notices the request included."""
    text: str = ""
    model: str = ""
    dialect: ModelRequestFormatOptions = Field(default_factory=lambda: ModelRequestFormatOptions())
    condensations: Count = 0
    """How many condensations there had been when the request was built."""
    request_digest: str = ""
    request_bytes: Count = 0
    request_tokens: Count = 0
    """The provider's token count. With `request_bytes`, it is used to estimate the next request."""
    provider_fields: dict[str, Any] = Field(default_factory=dict)
    """Reasoning and signatures, to be sent back unchanged."""


@event_kind("action", actors=("agent",), wakes=("security",))
class AgentToolCallsPayload(AgentMessagePayload):
    """A model reply with all its tool calls, which run in order."""

    calls: Annotated[
        list[ModelReplyToolCallRecord], Field(min_length=1, max_length=limits.CALLS_PER_REPLY)
    ]


@event_kind("nudge", actors=("agent",))
class StuckAgentReminderPayload(EventPayload):
    """Handrail tells the model that it is making no progress. The text is not the user's."""

    turn: int
    pattern: Name
    """`repeat`, `alternation`, `errors`, `monologue`, `empty` or `cut`."""
    text: str
    model: str = ""


class PromptTruncation(EventPayload):
    """The texts that are cut to their start and end, as they left no room for anything else."""

    limit: Count = 0
    """The tokens that a request had room for. A model with more room is shown everything."""
    notes: dict[str, Count] = Field(default_factory=dict)
    """How many characters remain of each message, notice or guide, by its number. Its images are
    dropped.
    """
    system_chars: Count = 0
    """How many characters remain of the system prompt and the user's instructions. 0 means all."""
    plan_chars: Count = 0
    """How many characters remain of the plan. 0 means all."""


@event_kind("condensation", actors=("agent",))
class HistoryCondensationPayload(EventPayload):
    """Shortens the history that the model sees from here on. The log keeps all of it."""

    number: Count
    """The first condensation has the number 1. Any number but the next one is void."""
    trimmed: Count
    """Up to this step, bulky results are left out."""
    summarized: Count = 0
    """Up to this step, `summary` stands for what happened."""
    summary: str = ""
    kept: list[int] = Field(default_factory=list)
    """The messages, notices and guides among those steps that stay word for word, by number."""
    clipping: PromptTruncation = Field(default_factory=lambda: PromptTruncation())
    strategy: str = ""
    tokens_before: Count = 0
    tokens_after: Count = 0
    """`tokens_before` and `tokens_after` are estimates of the request's size."""
    model: str = ""
    """The model that wrote the summary."""


@event_kind("adaptation", actors=("agent",))
class LearnedModelLimitsPayload(EventPayload):
    """A model's limit, learned from a refused request. It applies until the settings name another
    model.
    """

    model: str
    reason: str
    context_window: Count | None = None
    no_tools: bool = False
    no_images: bool = False
    no_reasoning_until: Count = 0
    """The model's reasoning up to this step is no longer sent back to it."""


@event_kind("routine", actors=("agent",), wakes=("security",))
class SystemActionDuePayload(EventPayload):
    """A system action that is due at this moment, such as the user's check before finishing."""

    turn: int
    moment: Moment
    call: ModelReplyToolCallRecord


@event_kind("title", actors=("agent",))
class ConversationTitlePayload(EventPayload):
    """A title for the conversation, which replaces the start of its task."""

    text: Annotated[str, Field(min_length=1, max_length=200)]
    model: str = ""
