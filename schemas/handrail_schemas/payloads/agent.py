"""What the agent decides. With these, any worker can build each model request again."""

from typing import Annotated, Any, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.payloads.base import Call, Count, Name, Payload
from handrail_schemas.payloads.guidance import HookEvent

Moment = Literal["check", "mcp_server", "mcp_tools", "clone", "setup"] | HookEvent


class Briefing(Payload):
    """The fixed start of every model request, recorded before the first one."""

    system_prompt: str
    tools: list[dict[str, Any]]
    compact_prompt: str = ""
    """For a model with a small window, as are `compact_tools`."""
    compact_tools: list[dict[str, Any]] = Field(default_factory=list)
    phrases: dict[str, str] = Field(default_factory=dict)
    """The rest of what Handrail itself may say to the model."""
    version: str


class Dialect(Payload):
    """How a request was worded for its model."""

    text: bool = False
    """Tools and calls were written as text."""
    compact: bool = False
    images: bool = True
    step_chars: Count = 0
    """The most of one step's results that was shown. 0 for no limit."""


class AgentMessage(Payload):
    """A model reply without tool calls. It hands the turn to the user."""

    turn: int
    """The turn that this answers. A reply to any other than the open one is void."""
    heard: int
    """How many of the user's messages, and of Handrail's notices, the request held."""
    text: str = ""
    model: str = ""
    dialect: Dialect = Field(default_factory=lambda: Dialect())
    condensations: Count = 0
    """How many there had been when the request was built."""
    request_digest: str = ""
    request_bytes: Count = 0
    request_tokens: Count = 0
    """As the provider counted them. With `request_bytes`, it sizes up the next request."""
    provider_fields: dict[str, Any] = Field(default_factory=dict)
    """Reasoning and signatures, to be sent back unchanged."""


class AgentAction(AgentMessage):
    """A model reply with all its tool calls, which run in order."""

    calls: Annotated[list[Call], Field(min_length=1, max_length=limits.CALLS_PER_REPLY)]


class Nudge(Payload):
    """Handrail tells the model that it is getting nowhere. These are not the user's words."""

    turn: int
    pattern: Name
    """`repeat`, `alternation`, `errors`, `monologue`, `empty` or `cut`."""
    text: str
    model: str = ""


class Clipping(Payload):
    """What is shown only by its start and end, because it left no room for anything else."""

    limit: Count = 0
    """The tokens that a request had room for. A model with more room is shown everything."""
    notes: dict[str, Count] = Field(default_factory=dict)
    """The characters that remain of messages, notices and guides, by number. Their images go."""
    system_chars: Count = 0
    """What remains of the system prompt, with the user's instructions in it. 0 for all."""
    plan_chars: Count = 0
    """What remains of the plan. 0 for all."""


class Condensation(Payload):
    """From here on the model sees less of the past. The log keeps all of it."""

    number: Count
    """1 for the first. Any but the next in line is void."""
    trimmed: Count
    """Up to this step, bulky results are left out."""
    summarized: Count = 0
    """Up to this step, `summary` stands for what happened."""
    summary: str = ""
    kept: list[int] = Field(default_factory=list)
    """The messages, notices and guides among those steps that stay word for word, by number."""
    clipping: Clipping = Field(default_factory=lambda: Clipping())
    strategy: str = ""
    tokens_before: Count = 0
    tokens_after: Count = 0
    """Estimates of the request."""
    model: str = ""
    """The one that wrote the summary."""


class Adaptation(Payload):
    """What a refusal taught the agent about a model. It holds until the settings name another."""

    model: str
    reason: str
    context_window: Count | None = None
    no_tools: bool = False
    no_images: bool = False
    no_reasoning_until: Count = 0
    """Its reasoning up to this step is no longer sent back."""


class Routine(Payload):
    """An action that is due at this moment, such as the user's check before finishing."""

    turn: int
    moment: Moment
    call: Call


class Title(Payload):
    """A name for the conversation, in place of the start of its task."""

    text: Annotated[str, Field(min_length=1, max_length=200)]
    model: str = ""
