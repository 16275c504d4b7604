"""The rules for tools that are not built in: their registration, and who runs a user function."""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.limits import REGISTERED_TOOLS
from handrail_schemas.tools import tool_names


def at_creation(state: ConversationState, created: p.ConversationCreatedPayload) -> None:
    """Register the initial tools. Only a parent may pass MCP tools, as their server has its verdict
    there.
    """
    specs = created.registered
    state.tools.registered = [
        s for s in specs if created.lineage or s.name.startswith(tool_names.USER)
    ]


def ask_for_servers(state: ConversationState, guidance: p.ProjectInstructionsPayload) -> None:
    """Schedule a verdict for each MCP server whose tools the conversation could use."""
    assert state.settings
    listed = state.settings.tools
    wanted = {tool_names.server_of(name.lower()) for name in listed or ()}
    for server in () if state.settings.lineage else guidance.servers:
        if listed is None or tool_names.of_server(server.name).lower() in wanted:
            state.tools.unjudged_servers.append(server)
            state.system_actions.due.append("mcp_server")


def end_routine(state: ConversationState, moment: p.Moment, action: ToolCallState) -> None:
    """Record an MCP system action's result. An interrupted one is due again after a resume."""
    assert action.result
    done = action.result.outcome == "done"
    if state.phase == "interrupted" and not done:
        return
    at = state.system_actions.due.index(moment)
    del state.system_actions.due[at]
    if moment == "mcp_tools":
        state.tools.registered = (state.tools.registered + action.result.registered)[
            :REGISTERED_TOOLS
        ]
        return
    # Only a call with this server's tool name counts. Any other was not judged as this server.
    judged = action.call.tool == tool_names.of_server(state.tools.unjudged_servers.pop(0).name)
    if done and judged:
        state.tools.allowed_servers.append(action.call)
    if state.tools.allowed_servers and not state.tools.unjudged_servers:
        state.system_actions.due.insert(at, "mcp_tools")


@rule_for(p.UserFunctionCallClaimPayload)
def on_handling(
    state: ConversationState, handling: p.UserFunctionCallClaimPayload, _: Event
) -> str | None:
    action = state.claimed
    if not (
        action and action.id == handling.action_id and action.call.tool.startswith(tool_names.USER)
    ):
        return "no such call to a function is running"
    if action.handling and (action.handling.holder != handling.holder or action.handling.sealed):
        return "somebody else holds the call, or it has its result"
    if action.interrupted and not action.handling:
        return "the call was interrupted"
    action.handling = handling
    return None
