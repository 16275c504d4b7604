"""The part of the state that tracks sub-agents."""

from dataclasses import dataclass, field

from handrail_schemas.events.payloads import SubagentProgressPayload
from handrail_schemas.fold.steps import ToolCallState


@dataclass(slots=True)
class SubagentsState:
    """What a parent knows of its sub-agents, each of which has a log of its own."""

    reports: dict[str, SubagentProgressPayload] = field(default_factory=dict)
    """The latest report on each sub-agent, by its conversation's id."""
    questions: list[ToolCallState] = field(default_factory=list)
    """The actions that the running call's sub-agents ask to have approved."""

    @property
    def steps(self) -> int:
        """The steps that the sub-agents have taken, with those of their own sub-agents."""
        return sum(child.steps for child in self.reports.values())

    def started_by(self, action_id: str) -> list[SubagentProgressPayload]:
        return [child for child in self.reports.values() if child.action_id == action_id]

    def expect_to_resume(self, action_ids: set[str]) -> None:
        """Mark the paused sub-agents of these calls as running, so that the parent is not idle.

        The runtime is about to resume them, but has not reported that yet.
        """
        for name, child in self.reports.items():
            if child.action_id in action_ids and child.waits and child.status == "paused":
                self.reports[name] = child.model_copy(update={"status": "running", "waits": False})
