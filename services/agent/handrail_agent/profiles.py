"""What an operator can say of a model, under a name of their choosing."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from handrail_schemas.payloads import (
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


class Traits(BaseModel):
    """None is not known, or not wished for."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    context_window: Window | None = None
    """For the request and the reply together."""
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

    def under(self, other: BaseModel) -> Self:
        """With those that `other` has in place of these."""
        theirs: dict[str, Any] = {name: getattr(other, name, None) for name in Traits.model_fields}
        return self.model_copy(update={k: v for k, v in theirs.items() if v is not None})


class Profile(Traits):
    model: ModelName
    base_url: BaseUrl | None = None
    driver: DriverName | None = None
    api_key: SecretStr | None = None
    api_key_variable: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    fallbacks: Fallbacks = Field(default_factory=list)
    with_images: ModelName | None = None
    """Gets the requests that hold an image."""
    when_long: ModelName | None = None
    """Gets those of over `long_tokens`, or else those that would have to be condensed."""
    long_tokens: TokenCount | None = None
