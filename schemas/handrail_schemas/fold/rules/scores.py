"""The rule for an evaluator's score."""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.state import ConversationState


@rule_for(p.BenchmarkScorePayload)
def on_score(state: ConversationState, score: p.BenchmarkScorePayload, _: Event) -> str | None:
    if not state.is_over:
        return f"there is nothing to score yet, as the status is {state.status}"
    state.score = score
    return None
