"""The state machine for who is in control of a conversation, and whether it may work.

A conversation has exactly one controller: the agent, a person who has taken over, or a rewind
that is under way. It also has exactly one phase. The two tables below are the only ways in which
either changes, and `rules/transitions.py` is the only code that applies them.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from handrail_schemas.events.payloads import RewindRequestPayload
from handrail_schemas.fold.steps import PendingFinalAnswer

Phase = Literal["idle", "running", "paused", "interrupted", "finished", "stuck", "error"]


@dataclass(frozen=True, slots=True)
class AgentControlsConversationState:
    """The agent is in control."""


@dataclass(slots=True)
class UserTakeoverState:
    """A person has taken over. `found` and `result` record the conversation as they found it."""

    by: str
    found: Phase
    result: str | None
    acted: bool = False


@dataclass(frozen=True, slots=True)
class RewindInProgress:
    """The runtime is carrying out a rewind."""

    event_id: str
    rewind: RewindRequestPayload
    earlier_tasks: int = 0
    """How many user messages were visible to the model when the rewind was requested."""
    withdrawn: PendingFinalAnswer | None = None
    """The agent's answer, which is restored if the rewind fails."""
    found: Phase = "interrupted"
    """The phase before the rewind was asked for."""


Controller = AgentControlsConversationState | UserTakeoverState | RewindInProgress

HANDOVERS: dict[type[Controller], tuple[type[Controller], ...]] = {
    AgentControlsConversationState: (UserTakeoverState, RewindInProgress),
    UserTakeoverState: (AgentControlsConversationState,),
    RewindInProgress: (AgentControlsConversationState,),
}
"""The controllers that each one can hand over to. A takeover and a rewind never follow each other
directly.
"""

Trigger = Literal[
    "wake", "pause", "interrupt", "rewind", "await_task", "finish", "fail", "halt", "get_stuck"
]
_ANY: tuple[Phase, ...] = get_args(Phase)
_UNFINISHED = tuple(phase for phase in _ANY if phase != "finished")

TRANSITIONS: dict[Trigger, tuple[tuple[Phase, ...], Phase]] = {
    "wake": (_ANY, "running"),
    "pause": (("running",), "paused"),
    "interrupt": (("running", "paused", "error"), "interrupted"),
    "rewind": (_ANY, "interrupted"),
    "await_task": (("running", "paused", "interrupted"), "idle"),
    "finish": (_ANY, "finished"),
    "fail": (_ANY, "error"),
    "halt": (_UNFINISHED, "error"),
    "get_stuck": (_ANY, "stuck"),
}
"""For each trigger, the phases in which it has an effect, and the phase that it leads to."""
