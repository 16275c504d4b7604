"""The part of the state that tracks system actions: hooks, the check, the clone and MCP set-up."""

from dataclasses import dataclass, field

from handrail_schemas.events.payloads import Moment


@dataclass(slots=True)
class DueHookAndSetupActionsState:
    """The system actions that are due, and how the earlier ones went."""

    due: list[Moment] = field(default_factory=list)
    """The system actions to run before the model's next turn."""
    attempts: int = 0
    """How many attempts at the due system action have ended with an unknown outcome."""
    setup_failed: bool = False
    """Whether the repository's set-up script failed, so that it is not run again."""
    stop_blocked: bool = False
    """Whether a Stop hook objected to the agent's latest answer."""
    failed_checks: int = 0
    """How often the check or a Stop hook has objected since the user last spoke or resumed."""

    def forget_failures(self) -> None:
        """Allow as many attempts again, because the conversation has been woken."""
        self.failed_checks = self.attempts = 0
        self.stop_blocked = False
