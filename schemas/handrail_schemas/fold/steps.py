"""The state machine for what a conversation is waiting for.

At most one step is open. It is the model's reply, a person's call during a takeover, or a system
action that Handrail requests itself. A step may suspend another, but only in these ways:

- A `SystemActionStep` suspends a `UserToolCallStep` or a `ModelToolCallsStep`, while hooks check
  one of its calls.
- A `UserToolCallStep` suspends a `ModelToolCallsStep`, while its `delegate` call's sub-agents are
  stopped.

When a step has all its results, the step that it suspended is the open one again.
"""

from dataclasses import dataclass, field

from handrail_schemas.events.payloads import (
    ApprovalDecisionPayload,
    ModelReplyToolCallRecord,
    Moment,
    ObservationPayload,
    SecurityVerdictPayload,
    UserFunctionCallClaimPayload,
)
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason


@dataclass(frozen=True, slots=True)
class ActionClaim:
    """The record that a runtime has started an action. An action has at most one claim."""

    event_id: str
    seq: int
    sandbox_id: str | None
    replaces_sandbox: bool
    """Whether earlier actions ran in another sandbox, whose shell and processes are gone."""
    notice: str
    """What the model has yet to be told about a restored workspace."""
    sealing_key: str = ""


@dataclass(slots=True)
class ToolCallState:
    """A tool call on its way from the model to its one result."""

    call: ModelReplyToolCallRecord
    reply_id: str
    verdict: SecurityVerdictPayload | None = None
    approved: bool = False
    claim: ActionClaim | None = None
    interrupted: bool = False
    result: ObservationPayload | None = None
    cause: ActionDeniedOrCancelledReason | None = None
    """Why the fold ended the action, if `result` did not come from the runtime."""
    subagent_id: str | None = None
    """The sub-agent that owns the action, if this conversation is only asked to approve it."""
    answer: ApprovalDecisionPayload | None = None
    handling: UserFunctionCallClaimPayload | None = None
    """For a call to a user's function, the latest report from the process that holds the call."""
    pending_hook: Moment | None = None
    """The moment whose hooks have yet to check the action."""
    signed: SecurityVerdictPayload | None = None
    """The original signed verdict, if a hook has since changed the decision to `ask`."""
    hook_notes: list[str] = field(default_factory=list)
    """The notes that hooks gave before the action ran."""
    by: str | None = None
    """The person who made the call, if the model did not."""
    as_agent: bool = False
    original: ModelReplyToolCallRecord | None = None
    """The call as first requested, if a person approved different arguments."""
    runtime_failures: int = 0
    """How often the runtime has failed at this `delegate` call since the last resume."""

    @property
    def id(self) -> str:
        return self.call.action_id

    @property
    def allowed(self) -> bool:
        cleared = self.verdict is not None and self.verdict.decision == "allow"
        return (self.approved or cleared) and not self.pending_hook

    @property
    def waiting(self) -> bool:
        return self.verdict is not None and not (self.result or self.allowed or self.pending_hook)


@dataclass(slots=True)
class PendingFinalAnswer:
    """The agent's answer, and the system actions that must succeed before it is final."""

    result: str
    routines: list[Moment]


@dataclass(slots=True)
class ModelToolCallsStep:
    """The calls of one model reply."""

    actions: list[ToolCallState]


@dataclass(slots=True)
class UserToolCallStep:
    """The one call that a person made in the agent's place."""

    actions: list[ToolCallState]
    suspended: ModelToolCallsStep | None = None


@dataclass(slots=True)
class SystemActionStep:
    """The one call of a system action."""

    actions: list[ToolCallState]
    moment: Moment
    suspended: ModelToolCallsStep | UserToolCallStep | None = None


OpenStep = ModelToolCallsStep | UserToolCallStep | SystemActionStep


@dataclass(slots=True)
class StillRunningCommand:
    """A terminal command whose result said that it is still running."""

    action_id: str
    sandbox_id: str
    must_stop: bool = False


def with_suspended(step: OpenStep | None) -> list[OpenStep]:
    """Return the step, followed by each step that it has suspended."""
    if step is None:
        return []
    return (
        [step] if isinstance(step, ModelToolCallsStep) else [step, *with_suspended(step.suspended)]
    )


def first_unsettled(actions: list[ToolCallState]) -> ToolCallState | None:
    """The first action that lacks its result, or that hooks have yet to see."""
    return next(
        (action for action in actions if action.result is None or action.pending_hook), None
    )
