"""The part of the state that tracks how long the agent has worked without a person."""

from dataclasses import dataclass


@dataclass(slots=True)
class StepCounters:
    """The counts that the step limit and the limit on empty replies are checked against."""

    steps_since_user: int = 0
    """Model replies since the user last spoke or resumed, with those of sub-agents."""
    nudges: int = 0
    """The number of nudges since the latest reply."""
    woken_at: int = 0
    """The `seq` of the event that last woke the agent."""

    def record_reply(self) -> None:
        self.steps_since_user += 1
        self.nudges = 0
