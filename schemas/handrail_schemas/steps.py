"""The state machine for what a conversation is waiting for.

At most one step is open. It is the model's reply, a person's call during a takeover, or a routine
that Handrail runs itself. A step may suspend another, but only in these ways:

    RoutineStep  suspends a UserStep or a ModelStep, while hooks look at one of its calls
    UserStep     suspends a ModelStep, while the sub-agents of its `delegate` call are stopped

When a step has all its results, the step that it suspended is the open one again.
"""

from dataclasses import dataclass, field

from handrail_schemas.payloads import Approval, Call, Handling, Moment, Observation, Verdict


@dataclass(frozen=True, slots=True)
class Claim:
    event_id: str
    seq: int
    sandbox_id: str | None
    replaces_sandbox: bool
    """Earlier actions ran in another sandbox, whose shell and processes are gone."""
    notice: str
    """What the model has yet to hear about a restored workspace."""
    sealing_key: str = ""


@dataclass(slots=True)
class Action:
    """A tool call on its way from the model to its one result."""

    call: Call
    reply_id: str
    verdict: Verdict | None = None
    approved: bool = False
    claim: Claim | None = None
    interrupted: bool = False
    result: Observation | None = None
    asker: str | None = None
    """The sub-agent's conversation that it belongs to, if it is only asked about here."""
    answer: Approval | None = None
    handling: Handling | None = None
    """The latest word of whoever holds it, if it is a call to a user's function."""
    owed: Moment | None = None
    """The hooks that have yet to see it."""
    signed: Verdict | None = None
    """The verdict as it was given, if a hook has since made a question of it."""
    remarks: list[str] = field(default_factory=list)
    """What hooks had to say before it ran."""
    by: str | None = None
    """The person who made it, in the agent's place."""
    as_agent: bool = False
    original: Call | None = None
    """What was asked for, if a person approved other arguments."""
    runtime_failures: int = 0
    """How often the runtime has failed at this `delegate` call since the last resume."""

    @property
    def id(self) -> str:
        return self.call.action_id

    @property
    def allowed(self) -> bool:
        cleared = self.verdict is not None and self.verdict.decision == "allow"
        return (self.approved or cleared) and not self.owed

    @property
    def waiting(self) -> bool:
        return self.verdict is not None and not (self.result or self.allowed or self.owed)


@dataclass(slots=True)
class Completion:
    """The agent's answer, and the routines that must succeed before the conversation finishes."""

    result: str
    routines: list[Moment]


@dataclass(slots=True)
class ModelStep:
    """The calls of one model reply."""

    actions: list[Action]


@dataclass(slots=True)
class UserStep:
    """The one call that a person made in the agent's place."""

    actions: list[Action]
    suspended: ModelStep | None = None


@dataclass(slots=True)
class RoutineStep:
    """The one call of a routine."""

    actions: list[Action]
    moment: Moment
    suspended: ModelStep | UserStep | None = None


OpenStep = ModelStep | UserStep | RoutineStep


@dataclass(slots=True)
class LingeringCommand:
    """A terminal command whose result said that it is still running."""

    action_id: str
    sandbox_id: str
    must_stop: bool = False


def with_suspended(step: OpenStep | None) -> list[OpenStep]:
    """The step, and then each step that waits for it."""
    if step is None:
        return []
    return [step] if isinstance(step, ModelStep) else [step, *with_suspended(step.suspended)]


def first_unsettled(actions: list[Action]) -> Action | None:
    """The first action that lacks its result, or that hooks have yet to see."""
    return next((action for action in actions if action.result is None or action.owed), None)
