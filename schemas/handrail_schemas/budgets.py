"""What a conversation may still spend, and whether the next model call is within that. Pure."""

from dataclasses import dataclass
from datetime import datetime

from handrail_schemas.errors import HandrailError
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of


class OverBudget(HandrailError):
    code = "budget"


class StepLimit(OverBudget):
    code = "step_limit"


@dataclass(frozen=True)
class Left:
    """None where there is no budget."""

    steps: int
    usd: float | None
    tokens: int | None
    seconds: float | None

    @property
    def spent(self) -> bool:
        return any(part is not None and part <= 0 for part in vars(self).values())


def left(state: State, now: datetime) -> Left:
    most = settings_of(state)
    return Left(
        steps=most.max_steps - state.steps_unaided,
        usd=most.max_cost and most.max_cost - (state.cost.usd or 0),
        tokens=most.max_tokens and most.max_tokens - state.cost.tokens,
        seconds=most.max_seconds and most.max_seconds - state.worked_by(now),
    )


def check(state: State, now: datetime, model: str, tokens: int, usd: float | None) -> None:
    """Raises OverBudget unless there is room for a request of that size and price."""
    most, rest = settings_of(state), left(state, now)

    def over(what: str, flag: str) -> OverBudget:
        return OverBudget(f"The budget of {what}. Resume with a higher --max-{flag}.")

    if rest.steps <= 0:
        raise StepLimit(
            f"The agent reached its step limit, {most.max_steps}, without finishing. "
            "Resume to allow as many again, or raise --max-steps."
        )
    if rest.seconds is not None and rest.seconds <= 0:
        raise over(f"{most.max_seconds:g} seconds is spent", "seconds")
    if rest.tokens is not None and rest.tokens < tokens:
        needs = f"{max(0, rest.tokens):,} left, and the next request takes about {tokens:,}"
        raise over(f"{most.max_tokens:,} tokens has {needs}", "tokens")
    if rest.usd is not None and usd is None:
        raise OverBudget(
            f"{model} is unpriced, so a budget in dollars cannot hold it. Give its prices in a "
            "profile, or resume with --max-cost 0 and a budget of --max-tokens."
        )
    if rest.usd is not None and usd is not None and (rest.usd <= 0 or rest.usd < usd):
        needs = f"${max(0, rest.usd):.4f} left, and the next request costs about ${usd:.4f}"
        raise over(f"${most.max_cost:g} has {needs}", "cost")
