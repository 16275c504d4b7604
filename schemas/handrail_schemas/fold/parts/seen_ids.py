"""The part of the state that lets the fold recognise a repeated event or action."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class SeenEventAndActionIds:
    """The ids that a conversation has used up. The sets only grow."""

    keys: set[tuple[str, str]] = field(default_factory=set)
    """The actor and the idempotency key of each event that counted."""
    event_ids: set[tuple[str, str]] = field(default_factory=set)
    """The actor and the id of each event that counted."""
    action_ids: set[str] = field(default_factory=set)
    billed: set[str] = field(default_factory=set)
    """The ids of the events whose cost has been added, void ones included."""
