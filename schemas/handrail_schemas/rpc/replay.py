"""The queries and results of replaying a conversation."""

from typing import Annotated, Any

from pydantic import Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import ModelReplyToolCallRecord, Name
from handrail_schemas.published_names import published_as


@published_as("Difference")
class RerunToolResultDifference(LazyPydanticModel):
    """A call whose result in a rerun differs from the recorded one."""

    step: int
    call: ModelReplyToolCallRecord
    recorded: str
    now: str


@published_as("Rerun")
class ConversationRerunResult(LazyPydanticModel):
    """The result of running a conversation's actions again."""

    conversation: str
    """The fork in which the actions ran."""
    matched: int = 0
    skipped: list[str] = Field(default_factory=list)
    """The tools of calls that had an effect, and cannot be made without their agent."""
    difference: RerunToolResultDifference | None = None
    """The first difference. Nothing was run after it."""


@published_as("ModelRequest")
class ReconstructedModelRequest(LazyPydanticModel):
    """What a model was asked at one step, in the Chat Completions format. Images are blobs."""

    step: int
    model: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    digest: str
    matches: bool
    """Whether the digest equals the one that was recorded with the reply."""


PIECE_CHARS = 150_000  # this many fit in one bus message, however they are escaped


class ModelRequestQuery(LazyPydanticModel):
    """Asks the agent service for the JSON of a `ReconstructedModelRequest`."""

    conversation: Name
    step: int
    offset: Annotated[int, Field(ge=0)] = 0


class ReconstructedModelRequestChunk(LazyPydanticModel):
    """One chunk of a `ReconstructedModelRequest`'s JSON."""

    text: str
    """Empty if that step has no request."""
    more: bool
