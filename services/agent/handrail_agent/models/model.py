"""What a conversation knows about a model, from settings, the catalogue and earlier calls.

It does no I/O.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from handrail_agent.models.drivers.interface import ModelCapabilityExceededError, ModelReply
from handrail_agent.models.drivers.usage import StreamedReplyUsageMerger
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_agent.prompt.renderer import PromptTargetModel
from handrail_schemas import limits
from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.events import payloads as p
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import Event, content

MARGIN = 0.9  # sizes are estimates
TOKENS_PER_BYTE = 0.3
MODEL_SETTINGS = {"model", "base_url", "driver", "tool_calls", "context_window"}


@dataclass(frozen=True)
class LearnedModelLimits:
    """What earlier calls showed about one model: what it rejects, its token rate and its cost."""

    adaptation: p.LearnedModelLimitsPayload = field(
        default_factory=lambda: p.LearnedModelLimitsPayload(model="", reason="")
    )
    tokens_per_byte: float = TOKENS_PER_BYTE
    last_cost: Cost | None = None


class LearnedLimitsByModel(dict[str, LearnedModelLimits]):
    """The learned limits of each model or profile, built from a conversation's events."""

    def __missing__(self, model: str) -> LearnedModelLimits:
        return LearnedModelLimits()

    def on_event(self, event: Event) -> None:
        match payload := content(event):
            case p.SettingsChange() if payload.model_fields_set & MODEL_SETTINGS:
                self.clear()
            case p.LearnedModelLimitsPayload():
                self[payload.model] = replace(self[payload.model], adaptation=payload)
            case p.AgentMessagePayload():
                known = replace(self[payload.model], last_cost=event.cost)
                if payload.request_tokens and payload.request_bytes:
                    # A server that silently cuts the prompt reports far too few.
                    measured = min(1, max(0.15, payload.request_tokens / payload.request_bytes))
                    known = replace(known, tokens_per_byte=measured)
                self[payload.model] = known
            case p.HistoryCondensationPayload() | p.ConversationTitlePayload() if (
                event.cost and event.cost.usd is None
            ):
                self[payload.model] = replace(self[payload.model], last_cost=event.cost)

    def of(self, endpoint: ModelEndpoint) -> LearnedModelLimits:
        """Looks up adaptations by profile, because two servers of one model may differ."""
        return replace(self[endpoint.model], adaptation=self[endpoint.name].adaptation)


@dataclass(frozen=True)
class ModelEndpointWithLimitsAndPrices:
    """An endpoint with its catalogue entry and learned limits, which size and price a request."""

    endpoint: ModelEndpoint
    catalogue: ModelTraits
    learned: LearnedModelLimits

    @property
    def name(self) -> str:
        return self.endpoint.model

    @property
    def window(self) -> int:
        listed = min(self.catalogue.context_window or limits.ASSUMED_WINDOW, limits.WORKING_WINDOW)
        assumed_window = self.endpoint.traits.context_window or listed
        return min(assumed_window, self.learned.adaptation.context_window or assumed_window)

    @property
    def limit(self) -> int:
        """The most tokens of request that leave room for a reply."""
        reply = min(self._traits.max_output_tokens or self.window, self.window // 4)
        return int((self.window - reply) * MARGIN)

    @property
    def target(self) -> PromptTargetModel:
        traits, adaptation = self._traits, self.learned.adaptation
        small = self.window < limits.COMPACT_WINDOW
        dialect = p.ModelRequestFormatOptions(
            text=traits.tool_calls == "text" or adaptation.no_tools,
            compact=traits.prompt == "compact" if traits.prompt else small,
            images=traits.images is not False and not adaptation.no_images,
            step_chars=self.limit,  # which is about a third of the room
        )
        return PromptTargetModel(self.name, dialect, adaptation.no_reasoning_until)

    def for_plain_text(self) -> "ModelEndpointWithLimitsAndPrices":
        """Uses at least the default token rate, because signatures may lower the measured one."""
        rate = max(TOKENS_PER_BYTE, self.learned.tokens_per_byte)
        return replace(self, learned=replace(self.learned, tokens_per_byte=rate))

    def tokens(self, size: int) -> int:
        return math.ceil(size * self.learned.tokens_per_byte)

    def bytes(self, tokens: float) -> int:
        return int(tokens / self.learned.tokens_per_byte)

    def output_allowance(self, tokens: int) -> int | None:
        """Returns the reply's token limit for a request of `tokens`, or None to set no limit."""
        limit = self._traits.max_output_tokens
        # A small request's estimate is the least sure: it often follows a condensation.
        taken = max(math.ceil(tokens / MARGIN), tokens + self.window // 16)
        return limit and max(1, min(limit, self.window - taken))

    def price(self, tokens: int) -> float | None:
        """What the next request can be expected to cost. None if the model is unpriced."""
        last, listed = self.learned.last_cost, self._traits.input_price
        if last and last.usd is not None:
            return last.usd
        if listed is not None and not (last and self._traits.output_price is None):
            return listed * tokens / 1e6
        return None if last else 0  # its server may yet state a price

    def estimate(self, size: int, reply: ModelReply) -> Cost:
        """Estimates a call's cost. Otherwise a server that reports no usage escapes any budget."""
        written = reply.text + "".join(call.name + call.arguments for call in reply.calls)
        written += str(reply.provider_fields.get("reasoning_content", ""))
        counts = {
            "prompt_tokens": self.tokens(size),
            "completion_tokens": self.tokens(len(written)),
        }
        (usage := StreamedReplyUsageMerger()).add({"usage": counts | {"cost": reply.cost.usd}}, {})
        return usage.cost(self._traits)

    def learn(
        self, error: ModelCapabilityExceededError, tokens: int, step: int
    ) -> p.LearnedModelLimitsPayload | None:
        """Returns an adaptation that avoids the error, or None if it has been tried already."""
        adaptation, target = self.learned.adaptation, self.target
        change: dict[str, object]
        match error.what:
            case "window" if error.window and limits.SMALLEST_WINDOW <= error.window < self.window:
                change = {"context_window": error.window}
            case "window" if self.window > limits.SMALLEST_WINDOW:
                smaller = min(self.window * 0.8, tokens * 1.1)  # This forces a condensation.
                smaller = max(smaller, self.window / 2 if error.window else 0)
                change = {"context_window": max(limits.SMALLEST_WINDOW, int(smaller))}
            case "tools" if not target.dialect.text:
                change = {"no_tools": True}
            case "images" if target.dialect.images:
                change = {"no_images": True}
            case "reasoning" if adaptation.no_reasoning_until < step:
                change = {"no_reasoning_until": step}
            case _:
                return None
        change |= {"model": self.endpoint.name, "reason": error.cause}
        return adaptation.model_copy(update=change)

    @cached_property
    def _traits(self) -> ModelTraits:
        return self.catalogue.overridden_by(self.endpoint.traits)
