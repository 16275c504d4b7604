"""The payload with which an evaluator scores a conversation that has ended."""

from pydantic import Field

from handrail_schemas.events.payloads.base import Count, EventPayload, Name
from handrail_schemas.events.payloads.kinds import event_kind


@event_kind("score", actors=("evaluator",))
class BenchmarkScorePayload(EventPayload):
    """How the agent did on one task of a benchmark. The model is never shown it."""

    evaluation: Name
    task: str
    repeat: Count = 1
    passed: bool | None
    """Null if the grading is left to somebody else."""
    detail: str = ""
    prediction: str | None = None
    """The submitted answer, such as a patch."""
    checks: list[Name] = Field(default_factory=list)
    """The conversations in whose sandboxes the task was scored."""
