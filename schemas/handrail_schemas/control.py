"""The state machine for who is in control of a conversation, and whether it may work.

A conversation has exactly one controller: the agent, a person who has taken over, or a rewind
that is under way. It also has exactly one phase. The two tables below are the only ways in which
either changes, and `fold/transitions.py` is the only code that applies them.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from handrail_schemas.payloads import Rewind
from handrail_schemas.steps import Completion

Phase = Literal["idle", "running", "paused", "interrupted", "finished", "stuck", "error"]


@dataclass(frozen=True, slots=True)
class AgentControl:
    """The agent is in control."""


@dataclass(slots=True)
class Holder:
    """A person has taken over. This also records how they found the conversation."""

    by: str
    found: Phase
    result: str | None
    acted: bool = False


@dataclass(frozen=True, slots=True)
class Rewinding:
    """The runtime is carrying out a rewind."""

    event_id: str
    rewind: Rewind
    earlier_tasks: int = 0
    """How many of the user's messages were in the model's sight when the rewind was asked for."""
    withdrawn: Completion | None = None
    """The agent's answer, which stands again if the rewind fails."""
    found: Phase = "interrupted"
    """The phase before the rewind was asked for."""


Controller = AgentControl | Holder | Rewinding

HANDOVERS: dict[type[Controller], tuple[type[Controller], ...]] = {
    AgentControl: (Holder, Rewinding),
    Holder: (AgentControl,),
    Rewinding: (AgentControl,),
}
"""To whom each controller can pass control. A takeover and a rewind never follow each other."""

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
