"""What a child is given: never a right that its parent lacks, and a share of its budget. Pure."""

from typing import Any

from handrail_runtime.guidance import built_in
from handrail_schemas import __version__, payloads as p, tools
from handrail_schemas.budgets import Left
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of
from handrail_schemas.values import digest

_OWN = {"max_steps", "max_cost", "max_tokens", "max_seconds", "check"}
"""The settings that do not pass from a parent to its children as they are."""


def child_id(state: State, action_id: str, index: int) -> str:
    """The same for whoever works it out, so that no child can be created twice."""
    return digest(f"{state.id} {action_id} {index}".encode())[-16:]


def check(state: State, call: tools.Delegate, left: Left) -> None:
    """Raises Impossible if the call cannot be carried out."""
    for errand in call.tasks:
        agent_type(state, errand.agent)
        if errand.workspace == "copy" and (state.files.problem or not state.files.snapshot):
            raise tools.Impossible("no copy can be made, as the workspace has no checkpoint")
    if _share(left, len(call.tasks)).spent:
        raise tools.Impossible("too little of the budget is left to share")


def agent_type(state: State, name: str) -> p.AgentType:
    known = (state.guidance and state.guidance.agents) or built_in()
    for each in known:
        if each.name.casefold() == name.casefold():
            return each
    names = ", ".join(each.name for each in known)
    raise tools.Impossible(f"there is no type of agent {name[:64]!r}. The types are {names}")


def settings_for(
    state: State, action_id: str, errand: tools.Errand, left: Left, children: int
) -> p.Created:
    ours, agent, share = settings_of(state), agent_type(state, errand.agent), _share(left, children)
    allowed = [name for name in tools.permitted(ours) if agent.tools is None or name in agent.tools]
    if agent.read_only and ours.sandbox == "local":  # where nothing would hold a shell to that
        allowed = [name for name in allowed if not tools.runs_code(name)]
    ours_too = tools.offered(ours, state.registered)
    added = [spec for spec in ours_too if tools.is_among(spec.name, agent.tools)]
    lineage = p.Lineage(
        ancestors=[*(ours.lineage.ancestors if ours.lineage else ()), state.id],
        action_id=action_id,
        agent=agent,
        shares=_place_of(state) if errand.workspace == "shared" else None,
    )
    return ours.model_copy(
        update={
            "lineage": lineage,
            "heritage": None,  # a fork's history is not its sub-agents'
            "upload": state.files.snapshot,
            "guidance": True,
            "tools": allowed + [spec.name for spec in added],
            "registered": added,
            "mode": "plan" if agent.read_only else ours.mode,
            "max_steps": share.steps,
            "max_cost": share.usd,
            "max_tokens": share.tokens,
            "max_seconds": min(errand.timeout, share.seconds or errand.timeout),
            "check": None,
            "version": __version__,
        }
    )


def passed_on(change: p.SettingsChange, agent: p.AgentType) -> p.SettingsChange:
    """What a change to the parent's settings means for a child that is at work."""
    own = _OWN | ({"mode"} if agent.read_only else set())
    fields: dict[str, Any] = change.model_dump(exclude_unset=True, exclude=own)
    return p.SettingsChange(**fields)


def works_in(state: State, place: p.Place) -> bool:
    ours = _place_of(state)
    return (ours.conversation, ours.copy_id) == (place.conversation, place.copy_id)


def _place_of(state: State) -> p.Place:
    checkpoint = state.files.checkpoint
    return state.shares or p.Place(
        conversation=state.id,
        copy_id=state.files.copy_id,
        folder_id=checkpoint.folder_id if checkpoint else "",
        host=state.host,
    )


def _share(left: Left, children: int) -> Left:
    """The parent keeps a part, to act on what it hears. Time passes for all of them at once."""
    parts = children + 1
    return Left(
        steps=left.steps // parts,
        usd=left.usd and left.usd / parts,
        tokens=left.tokens and left.tokens // parts,
        seconds=left.seconds,
    )
