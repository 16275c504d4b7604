"""What is known about a conversation after folding some of its log. Only the fold writes here."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from handrail_schemas.costs import Cost
from handrail_schemas.payloads import (
    Approval,
    Briefing,
    Call,
    Checkpoint,
    Child,
    Created,
    Delete,
    Failure,
    Guidance,
    Handling,
    Moment,
    Observation,
    Place,
    Rewind,
    Score,
    Secret,
    Server,
    ToolSpec,
    Upload,
    Verdict,
)

Phase = Literal["idle", "running", "paused", "interrupted", "finished", "stuck", "error"]
Status = Literal[
    "idle",
    "running",
    "queued",
    "waiting_for_confirmation",
    "paused",
    "taken_over",
    "finished",
    "stuck",
    "error",
]
RESUMABLE = ("paused", "stuck", "error")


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
class Holder:
    """Whoever has taken over, and how they found the conversation."""

    by: str
    found: Phase
    result: str | None
    acted: bool = False


@dataclass(frozen=True, slots=True)
class Rewinding:
    event_id: str
    rewind: Rewind


@dataclass(slots=True)
class Files:
    """Where the workspace is, and how much of it is safe on the bus."""

    first: str | None = None
    """The snapshot that the conversation began with."""
    snapshot: str | None = None
    checkpoint: Checkpoint | None = None
    """The latest that has a snapshot."""
    problem: str = ""
    """Why the very latest has none."""
    copy_id: str | None = None
    left_at: Checkpoint | None = None
    """The last that was of the folder itself, if the work has moved to a copy."""
    first_is_late: bool = False
    """Actions had run before any checkpoint worked."""
    unsaved: list[Call] = field(default_factory=list)
    """What changed the files after `snapshot`."""
    saving: bool = False
    """A checkpoint is due."""
    notice: str = ""
    uploads: dict[str, Upload] = field(default_factory=dict)
    """Those that wait to be placed, oldest first, by their event's id."""


@dataclass(slots=True)
class State:
    id: str
    seq: int = 0
    settings: Created | None = None
    created: Created | None = None
    """The settings as they were at first."""
    too_new: bool = False
    """It was created under rules that this release does not have."""
    deleted: tuple[Delete, datetime] | None = None
    """Then all else is as if it had never been created."""
    briefing: Briefing | None = None
    phase: Phase = "idle"
    holder: Holder | None = None
    rewinding: Rewinding | None = None

    turn: int = 0
    """Goes up whenever a model request built earlier would be out of date."""
    messages: int = 0
    heard: int = 0
    steps: int = 0
    steps_unaided: int = 0
    """Model replies since the user last spoke or resumed, with those of sub-agents."""
    nudges: int = 0
    """Since the latest reply."""
    condensations: int = 0
    plan: Call | None = None
    """The latest call that set it."""
    finishing: str | None = None
    """The result, while it waits for `last_routines`."""
    routines: list[Moment] = field(default_factory=list)
    """To be run before the model's next turn."""
    last_routines: list[Moment] = field(default_factory=list)
    """Each must succeed before the conversation finishes."""
    routine: Moment | None = None
    """What `actions` holds, if that is not the model's."""
    held: list[Action] = field(default_factory=list)
    """The model's actions, while hooks run between them."""
    attempts: int = 0
    """At the routine that is due, whose outcome is unknown."""
    unvetted: list[tuple[int, str]] = field(default_factory=list)
    """The messages that hooks have yet to see, each after its number."""
    withheld: set[int] = field(default_factory=set)
    """The numbers of those that a hook has kept from the model."""
    setup_failed: bool = False
    stop_blocked: bool = False
    failed_checks: int = 0
    actions: list[Action] = field(default_factory=list)
    """Those of the latest reply, until all of them have a result."""
    connections: list[Action] = field(default_factory=list)
    """Those that the running action has asked for."""
    portals: dict[str, Action] = field(default_factory=dict)
    """Those that have yet to be judged or opened."""
    children: dict[str, Child] = field(default_factory=dict)
    relayed: list[Action] = field(default_factory=list)
    """What the children of the running action ask to have approved."""
    standing: list[Call] = field(default_factory=list)
    """What the user has allowed for the whole conversation."""
    repository_policy: str | None = None
    """None until the runtime has looked."""
    guidance: Guidance | None = None
    """Likewise."""
    registered: list[ToolSpec] = field(default_factory=list)
    """The tools that are not built in."""
    unjudged_servers: list[Server] = field(default_factory=list)
    allowed_servers: list[Call] = field(default_factory=list)
    secrets: dict[str, Secret] = field(default_factory=dict)
    sealed: dict[str, str] = field(default_factory=dict)
    """Every value that a secret has had, oldest first, with the secret's name."""
    last_started: str | None = None
    sandbox_id: str | None = None
    sandbox_is_new: bool = False
    """It has replaced another, and has run nothing of the model's yet."""
    host: str | None = None
    files: Files = field(default_factory=Files)
    queued: set[str] = field(default_factory=set)
    """The services that have work here, and no room for it."""

    title: str = ""
    titled: bool = False
    result: str | None = None
    failure: Failure | None = None
    score: Score | None = None
    """The latest."""
    cost: Cost = field(default_factory=Cost)
    """With that of sub-agents."""
    unpriced_tokens: int = 0
    worked: float = 0
    """Seconds, up to `working_since`."""
    working_since: datetime | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    last_event_id: str | None = None

    keys: set[tuple[str, str]] = field(default_factory=set)
    event_ids: set[tuple[str, str]] = field(default_factory=set)
    action_ids: set[str] = field(default_factory=set)
    billed: set[str] = field(default_factory=set)

    @property
    def open_actions(self) -> list[Action]:
        return [action for action in (*self.actions, *self.held) if action.result is None]

    @property
    def next_action(self) -> Action | None:
        action = _unsettled(self.actions)
        return None if action is None or action.result else action

    @property
    def hooked(self) -> Action | None:
        """The action whose hooks are due or running."""
        action = _unsettled(self.held or self.actions)
        return action if action and action.owed else None

    @property
    def cloning(self) -> bool:
        return "clone" in self.routines

    @property
    def claimed(self) -> Action | None:
        """The action that is running, if one is."""
        action = self.next_action
        return action if action and action.claim else None

    @property
    def next_portal(self) -> Action | None:
        return next((each for each in self.portals.values() if each.allowed), None)

    @property
    def shares(self) -> Place | None:
        """The ancestor's folder that a sub-agent works in, unless it has had to leave that."""
        lineage = self.settings and self.settings.lineage
        return lineage.shares if lineage and not self.files.copy_id else None

    @property
    def delegating(self) -> bool:
        return (action := self.claimed) is not None and action.call.tool == "delegate"

    @property
    def questions(self) -> list[Action]:
        """What holds things up, here or further down, until somebody answers."""
        return [a for a in (*self.connections, *self.relayed, self.next_action) if a and a.waiting]

    @property
    def question(self) -> Action | None:
        return next(iter(self.questions), None)

    @property
    def pending(self) -> list[Action]:
        return [a for a in (*self.connections, *self.relayed, *self.actions) if a.waiting]

    @property
    def status(self) -> Status:
        if self.phase == "interrupted":
            return "paused"
        if self.phase == "running" and self.question:
            return "waiting_for_confirmation"
        if self.phase == "running" and self.holder:
            return "taken_over"
        if self.phase == "running" or (self.phase == "finished" and self.files.saving):
            return "queued" if self.queued else "running"
        return self.phase

    @property
    def at_rest(self) -> bool:
        """Nothing more will happen until a person acts."""
        held = self.question or (self.phase == "paused" and self._children_rest)
        busy = self.files.saving or (not held if self.claimed else self.files.uploads)
        if self.status == "taken_over" and (self.actions or self.routines or not self.guidance):
            return False
        return not (busy or self.rewinding or self.status in ("running", "queued"))

    @property
    def is_over(self) -> bool:
        """At rest, and not only held up by a pause, a question or a takeover."""
        return self.at_rest and self.phase not in ("running", "paused")

    @property
    def _children_rest(self) -> bool:
        at_work = (child.status in ("running", "queued") for child in self.children.values())
        return self.delegating and not any(at_work)

    def worked_by(self, now: datetime) -> float:
        since = self.working_since
        return self.worked + (max(0, (now - since).total_seconds()) if since else 0)


def _unsettled(actions: list[Action]) -> Action | None:
    return next((action for action in actions if action.result is None or action.owed), None)
