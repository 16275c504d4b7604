"""Records which rule of the fold applies to each kind of event."""

from collections.abc import Callable
from typing import Any, TypeVar

from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import EventPayload
from handrail_schemas.fold.state import ConversationState

Rule = Callable[[ConversationState, Any, Event], str | None]
"""Changes the state for an event's payload, or returns why the event is void."""

_Rule = TypeVar("_Rule", bound=Rule)

RULE_BY_PAYLOAD: dict[type[EventPayload], Rule] = {}


def rule_for(*payloads: type[EventPayload]) -> Callable[[_Rule], _Rule]:
    """Declare a function as the rule for these payloads. `reducer.py` must import its module."""

    def register(rule: _Rule) -> _Rule:
        for payload in payloads:
            if payload in RULE_BY_PAYLOAD:
                raise TypeError(f"{payload.__name__} already has a rule.")
            RULE_BY_PAYLOAD[payload] = rule
        return rule

    return register
