"""Appends a user's events to the log, with no check of what they hold."""

from typing import Any

from handrail_bus.log.event_log import EventLog
from handrail_schemas.events import artifacts
from handrail_schemas.events.envelope import SCHEMA_VERSION, PublishedEventBody
from handrail_schemas.events.payloads import KIND_OF, EventPayload
from handrail_schemas.formats.json_values import new_id


async def post(
    log: EventLog, conversation: str, payload: EventPayload, key: str | None = None
) -> int:
    """Append the fields that are set in `payload`, and return the event's sequence."""
    fields = payload.model_dump(exclude_unset=True)
    return await append(log, conversation, KIND_OF[type(payload)], fields, key or new_id())


async def append(
    log: EventLog, conversation: str, kind: str, fields: dict[str, Any], key: str
) -> int:
    blobs = artifacts.blobs_of_payload(fields)
    body = PublishedEventBody(
        schema_version=SCHEMA_VERSION, idempotency_key=key, payload=fields, artifact_refs=[*blobs]
    )
    return await log.append(conversation, "user", kind, body)
