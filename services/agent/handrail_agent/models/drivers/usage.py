"""Reads a call's token counts and cost, wherever in the stream the server reports them.

It does no I/O.
"""

from typing import Any

from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.events.costs import Cost

CACHE_WRITE = 1.25
"""A cache write's price as a multiple of the input price. Only servers that charge report one."""


class StreamedReplyUsageMerger:
    """Merges the usage reports of a reply's chunks, and prices the total."""

    def __init__(self) -> None:
        self._stated: dict[str, Any] = {}
        self._timings: dict[str, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._stated)

    def add(self, chunk: dict[str, Any], choice: dict[str, Any]) -> None:
        for part in (chunk.get("x_groq"), choice, chunk):
            if isinstance(part, dict) and isinstance(usage := part.get("usage"), dict):
                # A later chunk may hold only a part, or zeros.
                self._stated |= {k: v for k, v in usage.items() if v or not self._stated.get(k)}
        if isinstance(timings := chunk.get("timings"), dict):  # llama.cpp
            self._timings = timings

    def cost(self, prices: ModelTraits) -> Cost:
        stated, timings = self._stated, self._timings
        details = stated.get("prompt_tokens_details") or stated.get("input_tokens_details")
        counts = stated | (details if isinstance(details, dict) else {})
        read = _count(counts, "cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
        read = read or _count(timings, "cache_n")
        written = _count(counts, "cache_creation_input_tokens", "cache_write_tokens")
        inputs = _count(stated, "prompt_tokens", "input_tokens")
        inputs = inputs or _count(timings, "prompt_n") + read
        # Anthropic's own `input_tokens`, which gateways pass on, leave the cache out.
        excludes_cache = "prompt_tokens" not in stated and "cache_read_input_tokens" in stated
        if excludes_cache or inputs < read + written:
            inputs += read + written
        output = _count(stated, "completion_tokens", "output_tokens")
        output = output or _count(timings, "predicted_n")

        usd = stated.get("cost")  # from LiteLLM's price list, or from a server that states it
        if prices.input_price is not None and prices.output_price is not None and inputs + output:
            cached = prices.input_price if prices.cached_price is None else prices.cached_price
            fresh = inputs - read + written * (CACHE_WRITE - 1)
            usd = (fresh * prices.input_price + read * cached + output * prices.output_price) / 1e6
        known = isinstance(usd, int | float) and 0 <= usd < 1e9
        return Cost(
            input_tokens=inputs,
            output_tokens=output,
            cached_tokens=read,
            usd=usd if known else None,
        )


def _count(counts: dict[str, Any], *names: str) -> int:
    values = (counts.get(name) for name in names)
    return next((value for value in values if isinstance(value, int) and 0 < value < 10**12), 0)
