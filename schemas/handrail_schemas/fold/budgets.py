"""Computes what a conversation may still spend, and whether the next model call fits."""

from dataclasses import dataclass
from datetime import datetime

from handrail_schemas.errors import HandrailError
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of


class BudgetExceededError(HandrailError):
    """The next model request would exceed one of the conversation's budgets."""

    code = "budget"


class StepLimitReachedError(BudgetExceededError):
    """The agent has used all its steps."""

    code = "step_limit"


@dataclass(frozen=True)
class RemainingBudget:
    """What is left of each budget. A field is None if that budget is not set."""

    steps: int
    usd: float | None
    tokens: int | None
    seconds: float | None

    @property
    def spent(self) -> bool:
        return any(part is not None and part <= 0 for part in vars(self).values())


def remaining(state: ConversationState, now: datetime) -> RemainingBudget:
    settings = settings_of(state)
    return RemainingBudget(
        steps=settings.max_steps - state.progress.steps_since_user,
        usd=settings.max_cost and settings.max_cost - (state.cost.usd or 0),
        tokens=settings.max_tokens and settings.max_tokens - state.cost.tokens,
        seconds=settings.max_seconds and settings.max_seconds - state.working_time.seconds_at(now),
    )


def check(
    state: ConversationState, now: datetime, model: str, tokens: int, usd: float | None
) -> None:
    """Raise `BudgetExceededError` unless a request of this size and price fits every budget."""
    limit, rest = settings_of(state), remaining(state, now)

    def over(what: str, flag: str) -> BudgetExceededError:
        return BudgetExceededError(f"The budget of {what}. Resume with a higher --max-{flag}.")

    if rest.steps <= 0:
        raise StepLimitReachedError(
            f"The agent reached its step limit, {limit.max_steps}, without finishing. "
            "Resume to allow as many again, or raise --max-steps."
        )
    if rest.seconds is not None and rest.seconds <= 0:
        raise over(f"{limit.max_seconds:g} seconds is spent", "seconds")
    if rest.tokens is not None and rest.tokens < tokens:
        needs = f"{max(0, rest.tokens):,} left, and the next request takes about {tokens:,}"
        raise over(f"{limit.max_tokens:,} tokens has {needs}", "tokens")
    if rest.usd is not None and usd is None:
        raise BudgetExceededError(
            f"{model} is unpriced, so a budget in dollars cannot hold it. Give its prices in a "
            "profile, or resume with --max-cost 0 and a budget of --max-tokens."
        )
    if rest.usd is not None and usd is not None and (rest.usd <= 0 or rest.usd < usd):
        needs = f"${max(0, rest.usd):.4f} left, and the next request costs about ${usd:.4f}"
        raise over(f"${limit.max_cost:g} has {needs}", "cost")
