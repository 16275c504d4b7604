"""Derives from the state what each service should be doing: at most one piece of work each.

A piece of work keeps its id for as long as it is due. A worker cancels its attempt when the id
changes, and derives from the id the idempotency key of the event that completes the work.

Each `span_name` is exported in traces, so it must not change.
"""

from dataclasses import dataclass
from typing import ClassVar

from handrail_schemas.payloads import Moment
from handrail_schemas.state import Action, Rewinding, State
from handrail_schemas.steps import LingeringCommand


@dataclass(frozen=True, slots=True)
class Think:
    """Ask the model for its next reply."""

    span_name: ClassVar[str] = "think"

    id: str
    turn: int


@dataclass(frozen=True, slots=True)
class Arrange:
    """Request the next system action."""

    span_name: ClassVar[str] = "arrange"

    id: str
    turn: int
    moment: Moment


@dataclass(frozen=True, slots=True)
class Judge:
    """Give an action its verdict."""

    span_name: ClassVar[str] = "judge"

    id: str
    action: Action


@dataclass(frozen=True, slots=True)
class Prepare:
    """Read the policy and project configuration, and ready the sandbox for the first reply."""

    span_name: ClassVar[str] = "prepare"

    id: str


@dataclass(frozen=True, slots=True)
class Execute:
    """Obtain the result of an allowed action, which a runtime may already have claimed."""

    span_name: ClassVar[str] = "execute"

    id: str
    action: Action


@dataclass(frozen=True, slots=True)
class Save:
    """Record a checkpoint of the workspace, which an action has changed."""

    span_name: ClassVar[str] = "save"

    id: str


@dataclass(frozen=True, slots=True)
class StopCommand:
    """End a command that was reported as still running, because the user has interrupted."""

    span_name: ClassVar[str] = "stopcommand"

    id: str
    command: LingeringCommand


@dataclass(frozen=True, slots=True)
class PlaceUpload:
    """Put an uploaded file in the workspace."""

    span_name: ClassVar[str] = "placeupload"

    id: str
    upload_id: str


@dataclass(frozen=True, slots=True)
class Revert:
    """Carry out a rewind."""

    span_name: ClassVar[str] = "revert"

    id: str
    asked: Rewinding


@dataclass(frozen=True, slots=True)
class OpenPortal:
    """Open an allowed portal. While an action is running, this is done alongside the action."""

    span_name: ClassVar[str] = "openportal"

    id: str
    action: Action


Work = (
    Think
    | Arrange
    | Judge
    | Prepare
    | Execute
    | StopCommand
    | Save
    | PlaceUpload
    | Revert
    | OpenPortal
)


_USER_EVENTS = ("user.*", "parent.*")
WAKES = {
    "agent": (
        *_USER_EVENTS,
        "security.verdict",
        "runtime.guidance",
        "runtime.observation",
        "runtime.restored",
        "runtime.rewound",
    ),
    "security": (
        *_USER_EVENTS,
        "agent.action",
        "agent.routine",
        "runtime.policy",
        "runtime.connection",
    ),
    "runtime": (*_USER_EVENTS, "security.verdict", "agent.message"),
}
"""The events after which work can become due for an idle service."""


def due(state: State, actor: str) -> Work | None:
    if state.broken or state.loss:
        return None
    running = state.phase == "running" and not state.rewinding
    action = state.next_action
    match actor:
        case "agent" if running and not state.routine and (hooked := state.hooked):
            assert hooked.owed
            return Arrange(f"{hooked.owed}:{state.turn}", state.turn, hooked.owed)
        case "agent" if running and state.step is None and (state.guidance or state.cloning):
            moments = state.routines
            if not moments and state.completion and not state.holder:
                moments = state.completion.routines if state.heard == state.messages else []
            if moments:
                return Arrange(f"{moments[0]}:{state.turn}", state.turn, moments[0])
            return None if state.holder else Think(f"think:{state.turn}", state.turn)
        case "security" if state.repository_policy is not None or state.cloning:
            asked = [*state.connections, *state.portals.values()]
            asked += state.open_actions if running else []
            unjudged = (each for each in asked if not (each.verdict or each.result))
            return next((Judge(f"judge:{each.id}", each) for each in unjudged), None)
        case "runtime" if state.stalled:
            return None
        case "runtime" if (command := state.lingering) and command.must_stop and not state.claimed:
            return StopCommand(f"stop:{command.action_id}", command)
        case "runtime" if state.files.saving:
            return Save(f"save:{state.last_started}")
        case "runtime" if asked_for := state.rewinding:
            return Revert(f"rewind:{asked_for.event_id}", asked_for)
        case "runtime" if state.files.uploads and not state.claimed:
            upload_id = next(iter(state.files.uploads))
            return PlaceUpload(f"place:{upload_id}", upload_id)
        case "runtime" if (portal := state.next_portal) and not state.claimed:
            return OpenPortal(f"open:{portal.id}", portal)
        case "runtime" if action and (action.claim or (running and action.allowed)):
            return Execute(f"execute:{action.id}", action)
        case "runtime" if state.cloning:
            return None  # there is nothing to read yet
        case "runtime" if running and state.repository_policy is None:
            return Prepare("prepare:policy")
        case "runtime" if running and state.guidance is None:
            return Prepare("prepare:guidance")
        case "runtime" if running and not (action or state.steps_unaided or state.holder):
            return Prepare(f"prepare:{state.turn}")
    return None
