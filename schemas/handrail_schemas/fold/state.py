"""The state of a conversation after folding part of its log. Only the fold changes it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import (
    BenchmarkScorePayload,
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    ModelReplyToolCallRecord,
    Moment,
    ProjectInstructionsPayload,
    ServiceFailurePayload,
    SubagentProgressPayload,
    SubagentSharedWorkspaceLocation,
    SystemPromptAndToolsPayload,
)
from handrail_schemas.fold.control import (
    AgentControlsConversationState,
    Controller,
    Phase,
    RewindInProgress as RewindInProgress,
    UserTakeoverState,
)
from handrail_schemas.fold.parts.inbox import ModelMessageInboxState
from handrail_schemas.fold.parts.sandbox import LastUsedSandboxAndHost
from handrail_schemas.fold.parts.secrets import ConversationSecrets
from handrail_schemas.fold.parts.seen_ids import SeenEventAndActionIds
from handrail_schemas.fold.parts.step_counters import StepCounters
from handrail_schemas.fold.parts.subagents import SubagentsState
from handrail_schemas.fold.parts.system_actions import DueHookAndSetupActionsState
from handrail_schemas.fold.parts.tools import UserFunctionAndMcpToolsState
from handrail_schemas.fold.parts.working_time import WorkingTimeStopwatch
from handrail_schemas.fold.parts.workspace import WorkspaceCheckpointState
from handrail_schemas.fold.steps import (
    ActionClaim as ActionClaim,
    ModelToolCallsStep,
    OpenStep,
    PendingFinalAnswer,
    StillRunningCommand,
    SystemActionStep,
    ToolCallState as ToolCallState,
    UserToolCallStep,
    first_unsettled,
    with_suspended,
)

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


@dataclass(slots=True)
class ConversationState:
    """Everything that the fold knows about one conversation, up to the event `seq`."""

    # The log, and how far it has been folded. `reducer.py` keeps these up to date.
    id: str
    seq: int = 0
    updated_at: datetime | None = None
    last_event_id: str | None = None
    """The id of the latest event that counted."""
    seen: SeenEventAndActionIds = field(default_factory=SeenEventAndActionIds)

    # The reasons why further events do not count.
    too_new: bool = False
    """Whether the conversation was created under rules that this release does not have."""
    deleted: tuple[ConversationDeletedPayload, datetime] | None = None
    """The deletion and its time. If this is set, the rest is as if nothing had been created."""
    broken: str = ""
    """Why a rule raised, if one did. From then on only a deletion counts."""
    loss: str = ""
    """Which events the log has lost, until a person accepts that. Meanwhile nothing is due."""

    # What the conversation was given to work with.
    settings: ConversationCreatedPayload | None = None
    created: ConversationCreatedPayload | None = None
    """The settings that the conversation was created with."""
    created_at: datetime | None = None
    briefing: SystemPromptAndToolsPayload | None = None
    repository_policy: str | None = None
    """The text of the repository's policy. None until the runtime has read it."""
    guidance: ProjectInstructionsPayload | None = None
    """The project instructions and configuration. None until the runtime has read them."""
    tools: UserFunctionAndMcpToolsState = field(default_factory=UserFunctionAndMcpToolsState)
    secrets: ConversationSecrets = field(default_factory=ConversationSecrets)
    standing_approvals: list[ModelReplyToolCallRecord] = field(default_factory=list)
    """The calls that the user has approved for the whole conversation."""

    # Who has control, and what is under way.
    phase: Phase = "idle"
    controller: Controller = field(default_factory=AgentControlsConversationState)
    step: OpenStep | None = None
    completion: PendingFinalAnswer | None = None
    """The agent's latest answer, until its next reply."""
    still_running_command: StillRunningCommand | None = None
    connections: list[ToolCallState] = field(default_factory=list)
    """The connections that the running action has asked for."""
    portals: dict[str, ToolCallState] = field(default_factory=dict)
    """The portals that have yet to be judged, approved or opened."""
    system_actions: DueHookAndSetupActionsState = field(default_factory=DueHookAndSetupActionsState)
    subagents: SubagentsState = field(default_factory=SubagentsState)
    queued: set[str] = field(default_factory=set)
    """The services that have work due here but no capacity for it."""

    # The exchange with the model.
    turn: int = 0
    """Goes up whenever a model request built earlier would be out of date."""
    steps: int = 0
    """The number of model replies, including inherited ones."""
    condensations: int = 0
    plan: ModelReplyToolCallRecord | None = None
    """The latest call that set the plan."""
    inbox: ModelMessageInboxState = field(default_factory=ModelMessageInboxState)

    # Where actions run.
    sandbox: LastUsedSandboxAndHost = field(default_factory=LastUsedSandboxAndHost)
    files: WorkspaceCheckpointState = field(default_factory=WorkspaceCheckpointState)

    # What the budgets are checked against.
    progress: StepCounters = field(default_factory=StepCounters)
    working_time: WorkingTimeStopwatch = field(default_factory=WorkingTimeStopwatch)
    cost: Cost = field(default_factory=Cost)
    """The total cost, including sub-agents."""
    unpriced_tokens: int = 0
    """The tokens whose price is not known, and which `cost.usd` therefore leaves out."""

    # What a summary reports.
    title: str = ""
    titled: bool = False
    """Whether the title is final. Until then it is the start of the first message."""
    result: str | None = None
    failure: ServiceFailurePayload | None = None
    score: BenchmarkScorePayload | None = None
    """The latest score."""

    @property
    def rules(self) -> int:
        """The version of the fold's rules that the conversation was created with."""
        return self.created.rules if self.created else 1

    @property
    def holder(self) -> UserTakeoverState | None:
        return self.controller if isinstance(self.controller, UserTakeoverState) else None

    def is_controlled_by(self, person: str) -> bool:
        """Whether this person has taken the conversation over, and still has control."""
        return self.holder is not None and self.holder.by == person

    @property
    def rewinding(self) -> RewindInProgress | None:
        return self.controller if isinstance(self.controller, RewindInProgress) else None

    @property
    def actions(self) -> list[ToolCallState]:
        """The actions of the open step."""
        return self.step.actions if self.step else []

    @property
    def routine(self) -> Moment | None:
        """The moment of the open step, if that step is a system action."""
        return self.step.moment if isinstance(self.step, SystemActionStep) else None

    @property
    def suspended_actions(self) -> list[ToolCallState]:
        """The actions of the step that a system action has suspended."""
        step = self.step
        return (
            step.suspended.actions if isinstance(step, SystemActionStep) and step.suspended else []
        )

    @property
    def model_step(self) -> ModelToolCallsStep | None:
        """The model's reply that still lacks results, whether it is open or suspended."""
        return next(
            (s for s in with_suspended(self.step) if isinstance(s, ModelToolCallsStep)), None
        )

    @property
    def suspended_model_step(self) -> ModelToolCallsStep | None:
        """The model's step, if a person's call has suspended it."""
        steps = with_suspended(self.step)
        return next((step.suspended for step in steps if isinstance(step, UserToolCallStep)), None)

    @property
    def open_actions(self) -> list[ToolCallState]:
        return [
            action for action in (*self.actions, *self.suspended_actions) if action.result is None
        ]

    @property
    def unfinished_actions(self) -> list[ToolCallState]:
        """Like `open_actions`, and also those of a step that a person's call has suspended."""
        return [a for step in with_suspended(self.step) for a in step.actions if a.result is None]

    @property
    def next_action(self) -> ToolCallState | None:
        action = first_unsettled(self.actions)
        return None if action is None or action.result else action

    @property
    def action_awaiting_hooks(self) -> ToolCallState | None:
        """The action whose hooks are due or running."""
        action = first_unsettled(self.suspended_actions or self.actions)
        return action if action and action.pending_hook else None

    @property
    def cloning(self) -> bool:
        return "clone" in self.system_actions.due

    @property
    def claimed(self) -> ToolCallState | None:
        """The action that is running, if one is."""
        action = self.next_action
        return action if action and action.claim else None

    @property
    def why_files_cannot_be_recorded(self) -> str:
        """Why a checkpoint or a restore would be void now, or an empty string."""
        if self.broken:
            return "the conversation is broken"
        if self.loss:
            return "the log has lost events"
        return "an action is running" if self.claimed else ""

    @property
    def next_portal(self) -> ToolCallState | None:
        return next((each for each in self.portals.values() if each.allowed), None)

    @property
    def shares(self) -> SubagentSharedWorkspaceLocation | None:
        """The ancestor's folder that a sub-agent works in, unless it has moved to a copy."""
        lineage = self.settings and self.settings.lineage
        return lineage.shares if lineage and not self.files.copy_id else None

    @property
    def is_tied_to_host(self) -> bool:
        """Whether only one host has the running action, unsaved files or parent's workspace."""
        return bool(self.claimed or self.still_running_command or self.files.saving or self.shares)

    @property
    def delegating(self) -> bool:
        return (action := self.claimed) is not None and action.call.tool == "delegate"

    @property
    def questions(self) -> list[ToolCallState]:
        """The actions, here or in sub-agents, that block progress until somebody answers."""
        return [a for a in (*self.connections, *self._relayed, self.next_action) if a and a.waiting]

    @property
    def question(self) -> ToolCallState | None:
        return next(iter(self.questions), None)

    @property
    def pending(self) -> list[ToolCallState]:
        actions = (*self.connections, *self._relayed, *self.actions, *self.portals.values())
        return [action for action in actions if action.waiting]

    @property
    def _relayed(self) -> list[ToolCallState]:
        """During a takeover the sub-agents are stopped, and so their questions wait too."""
        return [] if self.holder and self.rules >= 2 else self.subagents.questions

    @property
    def status(self) -> Status:
        if self.phase == "interrupted":
            return "paused"
        if self.phase == "running" and self.question:
            return "waiting_for_confirmation"
        if self.phase == "running" and self.holder:
            return "taken_over"
        if self.phase == "running" and self.rules >= 2 and self.awaited_children:
            return "paused"
        if self.phase == "running" or (self.phase == "finished" and self.files.saving):
            return "queued" if self.queued else "running"
        return self.phase

    @property
    def is_idle(self) -> bool:
        """Whether nothing more will happen until a person acts."""
        if self.loss:
            return True
        if self.files.saving or self.rewinding or self.status in ("running", "queued"):
            return False
        if action := self.claimed:
            stopped = self.children_are_stopped and not action.interrupted
            return bool(self.question or self.stalled or stopped)
        if self.files.uploads or self.must_stop_command:
            return False
        setting_up = self.system_actions.due or not self.guidance
        return not (self.status == "taken_over" and (self.actions or setting_up))

    @property
    def is_over(self) -> bool:
        """Whether the conversation is idle, and not just held by a pause, question or takeover."""
        return self.is_idle and self.phase not in ("running", "paused")

    @property
    def must_stop_command(self) -> bool:
        return self.still_running_command is not None and self.still_running_command.must_stop

    @property
    def stalled(self) -> bool:
        """Whether the runtime failed at a `delegate` call, and again at stopping its sub-agents."""
        return (action := self.claimed) is not None and action.runtime_failures >= 2

    @property
    def children(self) -> list[str]:
        """The ids of all the sub-agents, past and present."""
        return list(self.subagents.reports)

    @property
    def current_children(self) -> list[SubagentProgressPayload]:
        """The latest reports on the sub-agents of the running `delegate` call."""
        action = self.claimed
        return self.subagents.started_by(action.id) if action else []

    @property
    def children_are_stopped(self) -> bool:
        """Whether all sub-agents of the running `delegate` call are reported, and none works."""
        action = self.claimed
        if action is None or not self.delegating:
            return False
        arguments, children = action.call.arguments, self.current_children
        tasks = arguments.get("tasks") if isinstance(arguments, dict) else None
        if isinstance(tasks, list) and len(children) < len(tasks):
            return False
        at_work = ("running", "queued", "waiting_for_confirmation")
        return not any(child.status in at_work for child in children)

    @property
    def awaited_children(self) -> list[SubagentProgressPayload]:
        """The sub-agents that a person has stopped, if nothing else is left to wait for."""
        if not (self.subagents.reports and self.children_are_stopped):
            return []
        return [child for child in self.current_children if child.waits]
