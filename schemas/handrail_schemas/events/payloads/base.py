"""The base class and shared types of the payloads."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.formats.images import MediaType
from handrail_schemas.published_names import published_as
from handrail_schemas.subjects import NAME_PATTERN

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=0, le=10**15)]


class EventPayload(LazyPydanticModel):
    # Validation is strict, so that no reader's type coercion decides which events count. Unknown
    # fields are ignored, so that a later release can add some.
    model_config = ConfigDict(frozen=True, strict=True)


@published_as("Call")
class ModelReplyToolCallRecord(EventPayload):
    """One tool call of a model reply."""

    action_id: Name
    """Handrail's id for the call, unique in the conversation."""
    tool: Annotated[str, Field(max_length=256)]
    arguments: dict[str, Any] | str
    """A string when what the model wrote is not a JSON object."""
    call_id: str = ""
    """The provider's id for the call, unaltered."""
    provider_fields: dict[str, Any] = Field(default_factory=dict)


@published_as("Image")
class MessageImageBlobReference(EventPayload):
    """An image for the model to see."""

    blob: Digest
    media_type: MediaType


Images = Annotated[list[MessageImageBlobReference], Field(max_length=limits.IMAGES)]
