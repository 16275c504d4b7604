"""System actions: calls that Handrail, not the model, requests at fixed moments.

Events call them routines. Each is judged, claimed and recorded like any other action. Its call is
derived from the state alone, so the security service can tell it from an imitation.
"""

import shlex
from urllib.parse import urlsplit

from handrail_schemas import limits, tools
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    ModelReplyToolCallRecord,
    Moment,
)
from handrail_schemas.fold import hooks
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.tools import mcp_variables, tool_names


def call_for(moment: Moment, state: ConversationState, action_id: str) -> ModelReplyToolCallRecord:
    settings = settings_of(state)
    match moment:
        case "check":  # in the agent's shell, and from the top of the workspace
            command = f"(cd {shlex.quote(settings.workspace)} || exit\n{settings.check or ':'}\n)"
            arguments = {"command": command, "timeout": limits.CHECK_SECONDS}
            return ModelReplyToolCallRecord(
                action_id=action_id, tool="terminal", arguments=arguments
            )
        case "mcp_server":
            server = state.tools.unjudged_servers[0]
            use = {
                "server": server.model_dump(exclude_defaults=True),
                "secrets": sorted(mcp_variables.named_in(server) & state.secrets.by_name.keys()),
            }
            return ModelReplyToolCallRecord(
                action_id=action_id, tool=tool_names.of_server(server.name), arguments=use
            )
        case "mcp_tools":
            asked = {
                "servers": [call.arguments for call in state.tools.allowed_servers],
                "only": settings.tools,
                "room": limits.REGISTERED_TOOLS - len(state.tools.registered),
            }
            return ModelReplyToolCallRecord(action_id=action_id, tool="mcp_tools", arguments=asked)
        case "clone":
            clone = {"url": settings.repo, "branch": settings.branch}
            return ModelReplyToolCallRecord(
                action_id=action_id, tool=tools.CloneRepositorySystemAction.name, arguments=clone
            )
        case _:
            due = [
                each.hook for each in hooks.invocations(state, moment, state.action_awaiting_hooks)
            ]
            run = {
                "event": moment,
                "commands": list(dict.fromkeys(hook.command for hook in due)),
                "secrets": sorted({name for hook in due for name in hooks.secrets_of(state, hook)}),
                "own": all(hook.plugin_root for hook in due),
            }
            return ModelReplyToolCallRecord(
                action_id=action_id, tool=tools.RunHooksSystemAction.name, arguments=run
            )


def moment_of(call: ModelReplyToolCallRecord, state: ConversationState) -> Moment | None:
    """Return the moment of the system action that this call is, or None for any other call."""
    moment = state.routine if state.actions and state.actions[0].id == call.action_id else None
    return moment if moment and call == call_for(moment, state, call.action_id) else None


def effective_settings(state: ConversationState) -> ConversationCreatedPayload:
    """Return the settings for the next action.

    A clone may reach its host and write files, even if the agent may not.
    """
    settings, action = settings_of(state), state.next_action
    if action and action.by and not action.as_agent:  # the policy still binds a person
        return settings.model_copy(update={"confirm": "never", "unattended": False, "tools": None})
    if not (state.cloning and settings.repo):
        return settings
    hosts = [*settings.allow_hosts, origin_of(settings.repo)]
    return settings.model_copy(update={"allow_hosts": hosts, "mode": "build"})


def origin_of(url: str) -> str:
    """Return the URL's `host:port`."""
    host = urlsplit(url).netloc.lower()
    has_port = ":" in host.rpartition("]")[2]
    return host if has_port else f"{host}:{443 if url.startswith('https') else 80}"
