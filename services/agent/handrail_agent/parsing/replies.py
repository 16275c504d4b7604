"""Turns what a model wrote, however odd, into a payload that the log can hold. It does no I/O."""

import json
from typing import Any

from handrail_agent.models.drivers.interface import ModelReply, ToolCall
from handrail_agent.parsing.repair import Schema, repair, schemas
from handrail_schemas.events.payloads import (
    AgentMessagePayload,
    AgentToolCallsPayload,
    ModelReplyToolCallRecord,
)
from handrail_schemas.formats.json_values import new_id, read_object, well_formed
from handrail_schemas.limits import CALLS_PER_REPLY, JSON_DEPTH

_DEPTH = JSON_DEPTH // 2  # leaves room for the event around it


def to_payload(
    reply: ModelReply, tools: list[dict[str, Any]], **fields: Any
) -> AgentMessagePayload:
    """Repairs calls before they are logged, so that the call that is judged is the one run."""
    fields |= {"text": well_formed(reply.text), "provider_fields": _kept(reply.provider_fields)}
    if not reply.calls:
        return AgentMessagePayload(**fields)
    offered = schemas(tools)
    calls = [_call(call, offered) for call in reply.calls[:CALLS_PER_REPLY]]
    return AgentToolCallsPayload(calls=calls, **fields)


def _call(call: ToolCall, offered: dict[str, Schema]) -> ModelReplyToolCallRecord:
    text = well_formed(call.arguments)
    tool, repaired = repair(well_formed(call.name)[:256], text, offered)
    arguments: dict[str, Any] | str
    try:
        arguments = read_object(json.dumps(repaired), _DEPTH)
    except ValueError:
        arguments = text  # The security service refuses it, and tells the model why.
    return ModelReplyToolCallRecord(
        action_id=new_id(),
        tool=tool,
        arguments=arguments,
        call_id=well_formed(call.id),
        provider_fields=_kept(call.provider_fields),
    )


def _kept(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        return read_object(well_formed(json.dumps(fields, ensure_ascii=False)), _DEPTH)
    except (TypeError, ValueError):
        return {}
