"""Derives from the state what each service should be doing: at most one piece of work each.

A piece of work keeps its id for as long as it is due. A worker cancels its attempt when the id
changes, and derives from the id the idempotency key of the event that completes the work.
"""

from dataclasses import dataclass
from typing import ClassVar

from handrail_schemas.events.payloads import WORKERS, Moment, wake_up_patterns
from handrail_schemas.fold.state import ConversationState, RewindInProgress, ToolCallState
from handrail_schemas.fold.steps import StillRunningCommand


class _DueWorkBase:
    """What the generic worker needs to know about a kind of work, with the usual answers."""

    __slots__ = ()

    span_name: ClassVar[str]
    """The name of the work's span. It is exported in traces, so it must not change."""
    starts_while_draining: ClassVar[bool] = False
    """Whether a worker that is shutting down still starts the work."""
    is_dropped_when_draining: ClassVar[bool] = False
    """Whether a worker that is shutting down cancels the work, rather than waiting for it."""

    def starts_new_trace(self, state: ConversationState) -> bool:
        """Whether the work gets a trace of its own, rather than joining that of its cause."""
        return False


@dataclass(frozen=True, slots=True)
class RequestModelReplyWork(_DueWorkBase):
    """Ask the model for its next reply."""

    span_name: ClassVar[str] = "think"

    id: str
    turn: int

    def starts_new_trace(self, state: ConversationState) -> bool:
        """Each step has its own trace. The first step belongs to that of the user's message."""
        return state.progress.steps_since_user > 0


@dataclass(frozen=True, slots=True)
class RequestSystemActionWork(_DueWorkBase):
    """Request the next system action."""

    span_name: ClassVar[str] = "arrange"

    id: str
    turn: int
    moment: Moment


@dataclass(frozen=True, slots=True)
class EvaluateActionRiskWork(_DueWorkBase):
    """Give an action its verdict."""

    span_name: ClassVar[str] = "judge"

    id: str
    action: ToolCallState


@dataclass(frozen=True, slots=True)
class PrepareSandboxWork(_DueWorkBase):
    """Read the policy and project configuration, and ready the sandbox for the first reply."""

    span_name: ClassVar[str] = "prepare"
    is_dropped_when_draining: ClassVar[bool] = True  # It is only a head start.

    id: str


@dataclass(frozen=True, slots=True)
class ExecuteActionWork(_DueWorkBase):
    """Obtain the result of an allowed action, which a runtime may already have claimed."""

    span_name: ClassVar[str] = "execute"

    id: str
    action: ToolCallState


@dataclass(frozen=True, slots=True)
class SaveCheckpointWork(_DueWorkBase):
    """Record a checkpoint of the workspace, which an action has changed."""

    span_name: ClassVar[str] = "save"
    starts_while_draining: ClassVar[bool] = True  # The files would otherwise stay on this host.

    id: str


@dataclass(frozen=True, slots=True)
class StopRunningCommandWork(_DueWorkBase):
    """End a command that was reported as still running, because the user has interrupted."""

    span_name: ClassVar[str] = "stopcommand"

    id: str
    command: StillRunningCommand


@dataclass(frozen=True, slots=True)
class WriteUploadedFileWork(_DueWorkBase):
    """Put an uploaded file in the workspace."""

    span_name: ClassVar[str] = "placeupload"

    id: str
    upload_id: str


@dataclass(frozen=True, slots=True)
class ApplyRewindWork(_DueWorkBase):
    """Carry out a rewind."""

    span_name: ClassVar[str] = "revert"

    id: str
    request: RewindInProgress


@dataclass(frozen=True, slots=True)
class OpenSandboxPortalWork(_DueWorkBase):
    """Open an allowed portal. While an action is running, this is done alongside the action."""

    span_name: ClassVar[str] = "openportal"

    id: str
    action: ToolCallState


Work = (
    RequestModelReplyWork
    | RequestSystemActionWork
    | EvaluateActionRiskWork
    | PrepareSandboxWork
    | ExecuteActionWork
    | StopRunningCommandWork
    | SaveCheckpointWork
    | WriteUploadedFileWork
    | ApplyRewindWork
    | OpenSandboxPortalWork
)


WAKE_UP_EVENTS: dict[str, tuple[str, ...]] = {
    service: wake_up_patterns(service) for service in WORKERS
}
"""The events after which work can become due for an idle service."""


def due(state: ConversationState, actor: str) -> Work | None:
    if state.broken or state.loss:
        return None
    running = state.phase == "running" and not state.rewinding
    action = state.next_action
    match actor:
        case "agent" if (
            running and not state.routine and (action_awaiting_hooks := state.action_awaiting_hooks)
        ):
            assert action_awaiting_hooks.pending_hook
            return RequestSystemActionWork(
                f"{action_awaiting_hooks.pending_hook}:{state.turn}",
                state.turn,
                action_awaiting_hooks.pending_hook,
            )
        case "agent" if running and state.step is None and (state.guidance or state.cloning):
            moments = state.system_actions.due
            if not moments and state.completion and not state.holder:
                moments = state.completion.routines if state.inbox.all_heard else []
            if moments:
                return RequestSystemActionWork(f"{moments[0]}:{state.turn}", state.turn, moments[0])
            return (
                None if state.holder else RequestModelReplyWork(f"think:{state.turn}", state.turn)
            )
        case "security" if state.repository_policy is not None or state.cloning:
            actions = [*state.connections, *state.portals.values()]
            actions += state.open_actions if running else []
            unjudged = (each for each in actions if not (each.verdict or each.result))
            return next(
                (EvaluateActionRiskWork(f"judge:{each.id}", each) for each in unjudged), None
            )
        case "runtime" if state.stalled:
            return None
        case "runtime" if (
            (command := state.still_running_command) and command.must_stop and not state.claimed
        ):
            return StopRunningCommandWork(f"stop:{command.action_id}", command)
        case "runtime" if state.files.saving:
            return SaveCheckpointWork(f"save:{state.sandbox.last_started}")
        case "runtime" if request := state.rewinding:
            return ApplyRewindWork(f"rewind:{request.event_id}", request)
        case "runtime" if state.files.uploads and not state.claimed:
            upload_id = next(iter(state.files.uploads))
            return WriteUploadedFileWork(f"place:{upload_id}", upload_id)
        case "runtime" if (portal := state.next_portal) and not state.claimed:
            return OpenSandboxPortalWork(f"open:{portal.id}", portal)
        case "runtime" if action and (action.claim or (running and action.allowed)):
            return ExecuteActionWork(f"execute:{action.id}", action)
        case "runtime" if state.cloning:
            return None  # there is nothing to read yet
        case "runtime" if running and state.repository_policy is None:
            return PrepareSandboxWork("prepare:policy")
        case "runtime" if running and state.guidance is None:
            return PrepareSandboxWork("prepare:guidance")
        case "runtime" if running and not (
            action or state.progress.steps_since_user or state.holder
        ):
            return PrepareSandboxWork(f"prepare:{state.turn}")
    return None
