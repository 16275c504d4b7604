"""The rules for tools that are not built in: how they come to be, and who runs a function."""

from handrail_schemas import naming, payloads as p
from handrail_schemas.events import Event
from handrail_schemas.limits import REGISTERED_TOOLS
from handrail_schemas.state import Action, State


def at_creation(state: State, created: p.Created) -> None:
    """Only a parent can vouch for the tools of a server: it had the verdict on that."""
    specs = created.registered
    state.registered = [s for s in specs if created.lineage or s.name.startswith(naming.USER)]


def ask_for_servers(state: State, guidance: p.Guidance) -> None:
    """None is started whose tools the conversation could not use."""
    assert state.settings
    listed = state.settings.tools
    wanted = {naming.server_of(name.lower()) for name in listed or ()}
    for server in () if state.settings.lineage else guidance.servers:
        if listed is None or naming.of_server(server.name).lower() in wanted:
            state.unjudged_servers.append(server)
            state.routines.append("mcp_server")


def end_routine(state: State, moment: p.Moment, action: Action) -> None:
    """One that the user interrupted is due again when the conversation goes on."""
    assert action.result
    done = action.result.outcome == "done"
    if state.phase == "interrupted" and not done:
        return
    at = state.routines.index(moment)
    del state.routines[at]
    if moment == "mcp_tools":
        state.registered = (state.registered + action.result.registered)[:REGISTERED_TOOLS]
        return
    # No other call counts, whatever it is made to look like: it was not judged as this server.
    judged = action.call.tool == naming.of_server(state.unjudged_servers.pop(0).name)
    state.allowed_servers += [action.call] * (done and judged)
    if state.allowed_servers and not state.unjudged_servers:
        state.routines.insert(at, "mcp_tools")


def on_handling(state: State, handling: p.Handling, _: Event) -> str | None:
    action = state.claimed
    if not (
        action and action.id == handling.action_id and action.call.tool.startswith(naming.USER)
    ):
        return "no such call to a function is running"
    if action.handling and (action.handling.holder != handling.holder or action.handling.sealed):
        return "somebody else holds the call, or it has its result"
    if action.interrupted and not action.handling:
        return "the call was interrupted"
    action.handling = handling
    return None
