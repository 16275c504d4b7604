"""The tokens and money that model calls used."""

from typing import Annotated

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel

MAX_TOTAL = 10**15
"""Totals are capped at this value, so that they fit every reader's number type."""

Tokens = Annotated[int, Field(ge=0, le=MAX_TOTAL)]


class Cost(LazyPydanticModel):
    """The tokens and money that model calls used. `usd` is null when no price is known."""

    model_config = ConfigDict(frozen=True)

    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_tokens: Tokens = 0
    usd: Annotated[float, Field(ge=0, le=MAX_TOTAL)] | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Cost") -> "Cost":
        prices = [usd for usd in (self.usd, other.usd) if usd is not None]
        return Cost(
            input_tokens=min(MAX_TOTAL, self.input_tokens + other.input_tokens),
            output_tokens=min(MAX_TOTAL, self.output_tokens + other.output_tokens),
            cached_tokens=min(MAX_TOTAL, self.cached_tokens + other.cached_tokens),
            usd=min(MAX_TOTAL, sum(prices)) if prices else None,
        )

    def growth_since(self, before: "Cost") -> "Cost":
        """Return what was used after an earlier total. No part of the result is negative."""
        return Cost(
            input_tokens=max(0, self.input_tokens - before.input_tokens),
            output_tokens=max(0, self.output_tokens - before.output_tokens),
            cached_tokens=max(0, self.cached_tokens - before.cached_tokens),
            usd=self.usd and max(0, self.usd - (before.usd or 0)),
        )
