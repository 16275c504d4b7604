"""Works out a sub-agent's settings. These functions are pure.

A sub-agent gets a share of its parent's budget, and never a right that its parent lacks.
"""

from typing import Any

from handrail_runtime.project_config import built_in
from handrail_schemas import __version__, tools
from handrail_schemas.events import payloads as p
from handrail_schemas.fold.budgets import RemainingBudget
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import digest

_OWN = {"max_steps", "max_cost", "max_tokens", "max_seconds", "check"}
"""The settings that do not pass from a parent to its children as they are."""


def child_id(state: ConversationState, action_id: str, index: int) -> str:
    """Derive a sub-agent's id. Every runtime gets the same id, so none is created twice."""
    return digest(f"{state.id} {action_id} {index}".encode())[-16:]


def check(state: ConversationState, call: tools.DelegateTool, left: RemainingBudget) -> None:
    """Raises UnrunnableToolCallError if the call cannot be carried out."""
    for subtask in call.tasks:
        agent_type(state, subtask.agent)
        if subtask.workspace == "copy" and (state.files.problem or not state.files.snapshot):
            raise tools.UnrunnableToolCallError(
                "no copy can be made, as the workspace has no checkpoint"
            )
    if _share(left, len(call.tasks)).spent:
        raise tools.UnrunnableToolCallError("too little of the budget is left to share")


def agent_type(state: ConversationState, name: str) -> p.SubagentDefinition:
    known = (state.guidance and state.guidance.agents) or built_in()
    for each in known:
        if each.name.casefold() == name.casefold():
            return each
    names = ", ".join(each.name for each in known)
    raise tools.UnrunnableToolCallError(
        f"there is no type of agent {name[:64]!r}. The types are {names}"
    )


def settings_for(
    state: ConversationState,
    action_id: str,
    subtask: tools.SubagentTaskSpec,
    left: RemainingBudget,
    children: int,
) -> p.ConversationCreatedPayload:
    ours, agent, share = (
        settings_of(state),
        agent_type(state, subtask.agent),
        _share(left, children),
    )
    allowed = [name for name in tools.permitted(ours) if agent.tools is None or name in agent.tools]
    # without a sandbox, nothing would keep a shell read-only
    if agent.read_only and ours.sandbox == "local":
        allowed = [name for name in allowed if not tools.runs_code(name)]
    parent_tools = tools.offered(ours, state.tools.registered)
    added = [spec for spec in parent_tools if tools.is_among(spec.name, agent.tools)]
    lineage = p.SubagentAncestry(
        ancestors=[*(ours.lineage.ancestors if ours.lineage else ()), state.id],
        action_id=action_id,
        agent=agent,
        shares=_place_of(state) if subtask.workspace == "shared" else None,
    )
    return ours.model_copy(
        update={
            "lineage": lineage,
            "heritage": None,  # sub-agents do not inherit a fork's history
            "upload": state.files.snapshot,
            "guidance": True,
            "tools": allowed + [spec.name for spec in added],
            "registered": added,
            "mode": "plan" if agent.read_only else ours.mode,
            "max_steps": share.steps,
            "max_cost": share.usd,
            "max_tokens": share.tokens,
            "max_seconds": min(subtask.timeout, share.seconds or subtask.timeout),
            "check": None,
            "version": __version__,
        }
    )


def inherited_change(change: p.SettingsChange, agent: p.SubagentDefinition) -> p.SettingsChange:
    """Return the part of a change to the parent's settings that a running sub-agent gets."""
    own_names = _OWN | ({"mode"} if agent.read_only else set())
    fields: dict[str, Any] = change.model_dump(exclude_unset=True, exclude=own_names)
    return p.SettingsChange(**fields)


def works_in(state: ConversationState, place: p.SubagentSharedWorkspaceLocation) -> bool:
    ours = _place_of(state)
    return (ours.conversation, ours.copy_id) == (place.conversation, place.copy_id)


def _place_of(state: ConversationState) -> p.SubagentSharedWorkspaceLocation:
    checkpoint = state.files.checkpoint
    return state.shares or p.SubagentSharedWorkspaceLocation(
        conversation=state.id,
        copy_id=state.files.copy_id,
        folder_id=checkpoint.folder_id if checkpoint else "",
        host=state.sandbox.host,
    )


def _share(left: RemainingBudget, children: int) -> RemainingBudget:
    """Return one sub-agent's share of the budget.

    The parent keeps a share so that it can act on the results. Time is not divided, because the
    sub-agents run at once.
    """
    parts = children + 1
    return RemainingBudget(
        steps=left.steps // parts,
        usd=left.usd and left.usd / parts,
        tokens=left.tokens and left.tokens // parts,
        seconds=left.seconds,
    )
