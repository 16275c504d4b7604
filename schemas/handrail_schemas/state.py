"""What is known about a conversation after folding some of its log. Only the fold writes here."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from handrail_schemas.events import Cost
from handrail_schemas.payloads import Briefing, Call, Created, Failure, Observation, Verdict

Phase = Literal["idle", "running", "paused", "interrupted", "finished", "error"]
Status = Literal["idle", "running", "waiting_for_confirmation", "paused", "finished", "error"]


@dataclass(frozen=True, slots=True)
class Claim:
    event_id: str
    seq: int
    sandbox_id: str | None
    replaces_sandbox: bool
    """Earlier actions ran in another sandbox, whose shell and processes are gone."""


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

    @property
    def id(self) -> str:
        return self.call.action_id

    @property
    def allowed(self) -> bool:
        return self.approved or (self.verdict is not None and self.verdict.decision == "allow")

    @property
    def waiting(self) -> bool:
        return self.result is None and self.verdict is not None and not self.allowed


@dataclass(slots=True)
class State:
    id: str
    seq: int = 0
    settings: Created | None = None
    created: Created | None = None
    """The settings as they were at first."""
    too_new: bool = False
    """It was created under rules that this release does not have."""
    briefing: Briefing | None = None
    phase: Phase = "idle"

    turn: int = 0
    """Goes up whenever a model request built earlier would be out of date."""
    messages: int = 0
    heard: int = 0
    steps: int = 0
    steps_unaided: int = 0
    """Model replies since the user last spoke or resumed. The step limit bounds this."""
    actions: list[Action] = field(default_factory=list)
    """Those of the latest reply, until all of them have a result."""
    sandbox_id: str | None = None

    title: str = ""
    result: str | None = None
    failure: Failure | None = None
    cost: Cost = field(default_factory=Cost)
    created_at: datetime | None = None
    updated_at: datetime | None = None
    last_event_id: str | None = None

    keys: set[tuple[str, str]] = field(default_factory=set)
    event_ids: set[tuple[str, str]] = field(default_factory=set)
    action_ids: set[str] = field(default_factory=set)
    billed: set[str] = field(default_factory=set)

    @property
    def open_actions(self) -> list[Action]:
        return [action for action in self.actions if action.result is None]

    @property
    def next_action(self) -> Action | None:
        return next((action for action in self.actions if action.result is None), None)

    @property
    def status(self) -> Status:
        if self.phase == "interrupted":
            return "paused"
        if self.phase == "running" and (action := self.next_action) and action.waiting:
            return "waiting_for_confirmation"
        return self.phase

    @property
    def at_rest(self) -> bool:
        """Nothing more will happen until a person acts."""
        action = self.next_action
        return self.status != "running" and not (action and action.claim)
