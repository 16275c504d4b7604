"""The request that the worker sends to the supervisor for each action of an external agent."""

import os
from base64 import b64encode
from collections.abc import Mapping

from pydantic import Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.config.external_agents import ExternalAgentConfig
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.tools import AdvanceExternalAgentAction, UnrunnableToolCallError


class ExternalAgentConfigAndKeyAttachment(LazyPydanticModel):
    """The attachment that the worker sends with each of an external agent's actions."""

    agent: ExternalAgentConfig
    key: str = Field(repr=False)
    allow: str = ""
    """The id of the permission request that this action allows."""
    seconds: float | None = None
    """What is left of the conversation's time budget, if it has one."""


def external_agent_call(
    action: ToolCallState,
    name: str,
    agents: Mapping[str, ExternalAgentConfig],
    seconds: float | None,
) -> tuple[ModelReplyToolCallRecord, str]:
    """Return the call that the supervisor runs in the action's place, and its attachment."""
    if (agent := agents.get(name.casefold())) is None:
        raise HandrailError(f"The runtime has no agent {name}. Add [agents.{name}] to config.toml.")
    key = os.environ.get(agent.api_key_variable or "", "").strip()
    if agent.api_key_variable and not (key and key.isascii() and key.isprintable()):
        raise HandrailError(
            f"The agent {name} takes its key from {agent.api_key_variable}. Set that."
        )
    if action.original:
        raise UnrunnableToolCallError(
            "an outside agent can only do what it asked for, and not an edit of that"
        )
    call = action.call
    agent_request = ExternalAgentConfigAndKeyAttachment(
        agent=agent, key=key, allow=call.call_id, seconds=seconds
    )
    if agent_request.allow:
        call = ModelReplyToolCallRecord(
            action_id=action.id, tool=AdvanceExternalAgentAction.name, arguments={}
        )
    return call, b64encode(agent_request.model_dump_json().encode()).decode()
