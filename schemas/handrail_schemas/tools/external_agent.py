"""The tools of a conversation with an external agent. No model of ours is offered them."""

from pydantic import Field

from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from handrail_schemas.tools.base import Tool, Word


class AdvanceExternalAgentAction(Tool):
    """Let it go on until it asks for something, or ends its turn."""

    name = "handrail.guest"

    prompt: str = ""
    """Begins a turn, and ends any that is open."""
    fresh: bool = False
    """With a new process, which knows nothing yet."""
    refuse: bool = False
    """What it last asked for."""


class ExternalAgentGenericActionRequest(Tool):
    """A request of its own that is none of our tools."""

    name = "guest"

    kind: str
    title: str
    reads: list[Word] = Field(default_factory=list)
    writes: list[Word] = Field(default_factory=list)
    input: str = ""


def is_external_agent_call(
    call: ModelReplyToolCallRecord, settings: ConversationCreatedPayload
) -> bool:
    """Then the agent carries it out itself, once it is allowed. Only a reply gives a `call_id`."""
    return bool(settings.agent) and (
        call.tool == AdvanceExternalAgentAction.name or bool(call.call_id)
    )
