"""The part of the state that tracks the messages for the model."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class ModelMessageInboxState:
    """The user's messages and Handrail's notices, which are numbered together from 1."""

    count: int = 0
    heard: int = 0
    """How many messages the request for the latest model reply included."""
    latest_user_message: int = 0
    """The number of the user's latest message."""
    tasks: int = 0
    """How many user messages are visible to the model. Inherited history counts as one."""
    unchecked: list[tuple[int, str]] = field(default_factory=list)
    """The number and text of each message that hooks have yet to check."""
    withheld: set[int] = field(default_factory=set)
    """The numbers of the messages that a hook has kept from the model."""

    @property
    def all_heard(self) -> bool:
        return self.heard == self.count

    def add_notice(self) -> None:
        """Count something that Handrail must tell the model before its next reply."""
        self.count += 1

    def add_user_message(self) -> None:
        self.count += 1
        self.tasks += 1
        self.latest_user_message = self.count

    def end_check(self, passed: bool) -> None:
        """Record the hooks' decision on the oldest unchecked message."""
        number, _ = self.unchecked.pop(0)
        if not passed:
            self.withheld.add(number)
            self.tasks -= 1
