"""Model traits, and the named profiles in which an operator configures them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import (
    BaseUrl,
    DriverName,
    Effort,
    Fallbacks,
    ModelName,
    TokenCount,
    ToolCalls,
    Window,
)

Price = Annotated[float, Field(ge=0, le=10**6)]


class ModelTraits(LazyPydanticModel):
    """A model's limits, abilities, options and prices. None means unknown or not set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    context_window: Window | None = None
    """The most tokens in the request and the reply together."""
    max_output_tokens: TokenCount | None = None
    tool_calls: ToolCalls | None = None
    prompt: Literal["full", "compact"] | None = None
    images: bool | None = None
    reasoning_effort: Effort | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    input_price: Price | None = None
    """In US dollars for a million tokens, as are the next two."""
    output_price: Price | None = None
    cached_price: Price | None = None

    def overridden_by(self, other: BaseModel) -> Self:
        """Returns a copy in which each trait that `other` sets replaces the one here."""
        theirs: dict[str, Any] = {
            name: getattr(other, name, None) for name in ModelTraits.model_fields
        }
        return self.model_copy(update={k: v for k, v in theirs.items() if v is not None})


class ModelProfileConfig(ModelTraits):
    """A named model configuration, with its endpoint, key, fallbacks and routing rules."""

    model: ModelName
    base_url: BaseUrl | None = None
    driver: DriverName | None = None
    api_key: SecretStr | None = None
    api_key_variable: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    fallbacks: Fallbacks = Field(default_factory=list)
    with_images: ModelName | None = None
    """The model for requests that hold an image."""
    when_long: ModelName | None = None
    """The model for requests over `long_tokens` or, without that, too long to send uncondensed."""
    long_tokens: TokenCount | None = None
