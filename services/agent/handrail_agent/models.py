"""What a conversation knows about a model, from settings, the catalogue and earlier calls. Pure."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from handrail_agent.drivers.interface import Misfit, Reply
from handrail_agent.drivers.usage import Usage
from handrail_agent.endpoint import Endpoint
from handrail_agent.profiles import Traits
from handrail_agent.wording import Voice
from handrail_schemas import limits, payloads as p
from handrail_schemas.costs import Cost
from handrail_schemas.events import Event, content

MARGIN = 0.9  # sizes are estimates
TOKENS_PER_BYTE = 0.3
OF_THE_MODEL = {"model", "base_url", "driver", "tool_calls", "context_window"}


@dataclass(frozen=True)
class Experience:
    """What earlier calls showed about one model: what it rejects, its token rate and its cost."""

    lesson: p.Adaptation = field(default_factory=lambda: p.Adaptation(model="", reason=""))
    tokens_per_byte: float = TOKENS_PER_BYTE
    last_cost: Cost | None = None


class Experiences(dict[str, Experience]):
    """The learned limits of each model or profile, built from a conversation's events."""

    def __missing__(self, model: str) -> Experience:
        return Experience()

    def see(self, event: Event) -> None:
        match payload := content(event):
            case p.SettingsChange() if payload.model_fields_set & OF_THE_MODEL:
                self.clear()
            case p.Adaptation():
                self[payload.model] = replace(self[payload.model], lesson=payload)
            case p.AgentMessage():
                known = replace(self[payload.model], last_cost=event.cost)
                if payload.request_tokens and payload.request_bytes:
                    # A server that silently cuts the prompt reports far too few.
                    measured = min(1, max(0.15, payload.request_tokens / payload.request_bytes))
                    known = replace(known, tokens_per_byte=measured)
                self[payload.model] = known
            case p.Condensation() | p.Title() if event.cost and event.cost.usd is None:
                self[payload.model] = replace(self[payload.model], last_cost=event.cost)

    def of(self, endpoint: Endpoint) -> Experience:
        """Looks up adaptations by profile, because two servers of one model may differ."""
        return replace(self[endpoint.model], lesson=self[endpoint.name].lesson)


@dataclass(frozen=True)
class Model:
    """An endpoint with its catalogue entry and learned limits, which size and price a request."""

    endpoint: Endpoint
    catalogue: Traits
    experience: Experience

    @property
    def name(self) -> str:
        return self.endpoint.model

    @property
    def window(self) -> int:
        listed = min(self.catalogue.context_window or limits.ASSUMED_WINDOW, limits.WORKING_WINDOW)
        believed = self.endpoint.traits.context_window or listed
        return min(believed, self.experience.lesson.context_window or believed)

    @property
    def limit(self) -> int:
        """The most tokens of request that leave room for a reply."""
        reply = min(self._traits.max_output_tokens or self.window, self.window // 4)
        return int((self.window - reply) * MARGIN)

    @property
    def voice(self) -> Voice:
        traits, lesson = self._traits, self.experience.lesson
        small = self.window < limits.COMPACT_WINDOW
        dialect = p.Dialect(
            text=traits.tool_calls == "text" or lesson.no_tools,
            compact=traits.prompt == "compact" if traits.prompt else small,
            images=traits.images is not False and not lesson.no_images,
            step_chars=self.limit,  # which is about a third of the room
        )
        return Voice(self.name, dialect, lesson.no_reasoning_until)

    def for_plain_text(self) -> "Model":
        """Uses at least the default token rate, because signatures may lower the measured one."""
        rate = max(TOKENS_PER_BYTE, self.experience.tokens_per_byte)
        return replace(self, experience=replace(self.experience, tokens_per_byte=rate))

    def tokens(self, size: int) -> int:
        return math.ceil(size * self.experience.tokens_per_byte)

    def bytes(self, tokens: float) -> int:
        return int(tokens / self.experience.tokens_per_byte)

    def allowance(self, tokens: int) -> int | None:
        """Returns the reply's token limit for a request of `tokens`, or None to set no limit."""
        most = self._traits.max_output_tokens
        # A small request's estimate is the least sure: it often follows a condensation.
        taken = max(math.ceil(tokens / MARGIN), tokens + self.window // 16)
        return most and max(1, min(most, self.window - taken))

    def price(self, tokens: int) -> float | None:
        """What the next request can be expected to cost. None if the model is unpriced."""
        last, listed = self.experience.last_cost, self._traits.input_price
        if last and last.usd is not None:
            return last.usd
        if listed is not None and not (last and self._traits.output_price is None):
            return listed * tokens / 1e6
        return None if last else 0  # its server may yet state a price

    def estimate(self, size: int, reply: Reply) -> Cost:
        """Estimates a call's cost. Otherwise a server that reports no usage escapes any budget."""
        written = reply.text + "".join(call.name + call.arguments for call in reply.calls)
        written += str(reply.provider_fields.get("reasoning_content", ""))
        counts = {
            "prompt_tokens": self.tokens(size),
            "completion_tokens": self.tokens(len(written)),
        }
        (usage := Usage()).add({"usage": counts | {"cost": reply.cost.usd}}, {})
        return usage.cost(self._traits)

    def learn(self, misfit: Misfit, tokens: int, step: int) -> p.Adaptation | None:
        """Returns an adaptation that avoids the error, or None if it has been tried already."""
        lesson, voice = self.experience.lesson, self.voice
        change: dict[str, object]
        match misfit.what:
            case "window" if (
                misfit.window and limits.SMALLEST_WINDOW <= misfit.window < self.window
            ):
                change = {"context_window": misfit.window}
            case "window" if self.window > limits.SMALLEST_WINDOW:
                smaller = min(self.window * 0.8, tokens * 1.1)  # This forces a condensation.
                smaller = max(smaller, self.window / 2 if misfit.window else 0)
                change = {"context_window": max(limits.SMALLEST_WINDOW, int(smaller))}
            case "tools" if not voice.dialect.text:
                change = {"no_tools": True}
            case "images" if voice.dialect.images:
                change = {"no_images": True}
            case "reasoning" if lesson.no_reasoning_until < step:
                change = {"no_reasoning_until": step}
            case _:
                return None
        change |= {"model": self.endpoint.name, "reason": misfit.cause}
        return lesson.model_copy(update=change)

    @cached_property
    def _traits(self) -> Traits:
        return self.catalogue.under(self.endpoint.traits)
