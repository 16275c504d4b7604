"""The summary of a conversation that listings, the gateway and the SDK return."""

from datetime import datetime
from typing import Any

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import HandrailError, ResourceNotFoundError
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import ConversationCreatedPayload, RiskWarning
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.published_names import published_as
from handrail_schemas.tools import PlanItem, plan_in


@published_as("PendingAction")
class ActionAwaitingApproval(LazyPydanticModel):
    """An action that waits for approval."""

    model_config = ConfigDict(frozen=True)

    action_id: str
    tool: str
    arguments: dict[str, Any] | str
    risk: str
    reason: str
    conversation: str | None = None
    """The sub-agent that asks, if the action belongs to one."""
    risks: list[RiskWarning] = Field(default_factory=list)
    """Each risk of the action, with its line."""


@published_as("SubAgent")
class SubagentStatusSummary(LazyPydanticModel):
    """The latest report on one sub-agent."""

    model_config = ConfigDict(frozen=True)

    id: str
    agent: str
    title: str
    status: str
    steps: int
    cost: Cost


class Summary(LazyPydanticModel):
    """Where a conversation stands after the event `seq`."""

    model_config = ConfigDict(frozen=True)

    id: str
    status: str
    title: str
    workspace: str
    copied: bool = False
    """Whether the agent works on a copy, so that its changes are not in `workspace`."""
    model: str | None
    steps: int
    cost: Cost
    """The total cost, including sub-agents."""
    unpriced_tokens: int = 0
    """The tokens that `cost.usd` leaves out, because their model has no known price."""
    seconds: float = 0
    """The working time, in seconds."""
    plan: list[PlanItem] = Field(default_factory=list)
    parent: str | None = None
    forked_from: str | None = None
    holder: str | None = None
    """Who has taken over."""
    children: list[SubagentStatusSummary] = Field(default_factory=list)
    waiting_for: list[str] = Field(default_factory=list)
    """The ids of the paused sub-agents that this conversation waits for. Resume them or this one.
    """
    result: str | None
    error: str | None
    pending: list[ActionAwaitingApproval]
    needs_approval: bool = False
    """Whether any action is pending. A listing has this field, though it leaves `pending` out."""
    open_actions: list[str] = Field(default_factory=list)
    """The ids of the calls that are running or may yet run. Any other has ended or is cancelled."""
    seq: int
    created_at: datetime
    updated_at: datetime


def settings_of(state: ConversationState) -> ConversationCreatedPayload:
    """Return the conversation's settings, or raise an error that says why it has none."""
    if state.too_new:
        raise HandrailError(f"Conversation {state.id} needs a newer release. Upgrade Handrail.")
    if state.deleted:
        record, when = state.deleted
        why = f" ({record.reason})" if record.reason else ""
        raise ResourceNotFoundError(
            f"Conversation {state.id} was deleted by {record.by} at {when:%Y-%m-%d %H:%M %Z}{why}."
        )
    if state.settings is None:
        raise ResourceNotFoundError(f"There is no conversation {state.id}. See `handrail list`.")
    return state.settings


def parent_of(settings: ConversationCreatedPayload) -> str | None:
    """The conversation that a sub-agent belongs to, whether it was started or imported."""
    if settings.lineage:
        return settings.lineage.ancestors[-1]
    return settings.heritage.parent if settings.heritage else None


def summarize(state: ConversationState) -> Summary:
    settings = settings_of(state)
    assert state.created_at is not None
    assert state.updated_at is not None
    return Summary(
        id=state.id,
        status=state.status,
        title=state.title,
        workspace=(state.created or settings).workspace,
        copied=bool(state.files.copy_id or (settings.upload and not settings.lineage)),
        model=settings.model,
        steps=state.steps,
        cost=state.cost,
        unpriced_tokens=state.unpriced_tokens,
        seconds=round(state.working_time.seconds, 3),
        plan=plan_in(state.plan),
        parent=parent_of(settings),
        forked_from=settings.heritage.conversation if settings.heritage else None,
        holder=state.holder.by if state.holder else None,
        children=[
            SubagentStatusSummary(id=id, **dict(child))
            for id, child in state.subagents.reports.items()
        ],
        waiting_for=[child.conversation for child in state.awaited_children],
        result=state.result,
        error=state.failure.message if state.failure else None,
        pending=[
            ActionAwaitingApproval(
                action_id=action.id,
                tool=action.call.tool,
                arguments=action.call.arguments,
                risk=action.verdict.risk,
                reason=action.verdict.reason,
                conversation=action.subagent_id,
                risks=action.verdict.risks,
            )
            for action in state.pending
            if action.verdict
        ],
        needs_approval=bool(state.pending),
        open_actions=[action.id for action in state.unfinished_actions],
        seq=state.seq,
        created_at=state.created_at,
        updated_at=state.updated_at,
    )
