"""Actions that Handrail asks for at set moments, and the model does not. Pure.

Each is judged, claimed and recorded like any other. Its call follows from the state alone, so the
security service can tell it from one that only looks like it.
"""

import shlex

from handrail_schemas import limits, naming, variables
from handrail_schemas.payloads import Call, Moment
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of


def call_for(moment: Moment, state: State, action_id: str) -> Call:
    settings = settings_of(state)
    match moment:
        case "check":  # in the agent's shell, and from the top of the workspace
            command = f"(cd {shlex.quote(settings.workspace)} || exit\n{settings.check or ':'}\n)"
            arguments = {"command": command, "timeout": limits.CHECK_SECONDS}
            return Call(action_id=action_id, tool="terminal", arguments=arguments)
        case "mcp_server":
            server = state.unjudged_servers[0]
            use = {
                "server": server.model_dump(exclude_defaults=True),
                "secrets": sorted(variables.named_in(server) & state.secrets.keys()),
            }
            return Call(action_id=action_id, tool=naming.of_server(server.name), arguments=use)
        case "mcp_tools":
            asked = {
                "servers": [call.arguments for call in state.allowed_servers],
                "only": settings.tools,
                "room": limits.REGISTERED_TOOLS - len(state.registered),
            }
            return Call(action_id=action_id, tool="mcp_tools", arguments=asked)


def moment_of(call: Call, state: State) -> Moment | None:
    """Which routine the call is, if it is one."""
    moment = state.routine
    return moment if moment and call == call_for(moment, state, call.action_id) else None
