"""An event as it is published (`RequestBody`) and as it is read (`Event`).

`decode` accepts any bytes. A message that it cannot read becomes a void event.
"""

from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError

from handrail_schemas import subjects
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import explain, one_line
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import KINDS, Digest, EventPayload, Name
from handrail_schemas.formats.json_values import digest, read_object

SCHEMA_VERSION = 1
"""The version of the payloads. A reader voids an event of a newer version."""

Key = Annotated[str, Field(min_length=1, max_length=256)]


class PayloadStringBlobReference(LazyPydanticModel):
    """A string of the payload that was too long for the stream, and the blob that holds it."""

    path: list[str | int]
    blob: Digest


class PublishedEventBody(LazyPydanticModel):
    """What a publisher sends. Conversation, actor and kind are in the subject."""

    model_config = ConfigDict(frozen=True, strict=True)

    schema_version: Annotated[int, Field(ge=1, le=1_000_000)]
    idempotency_key: Key
    payload: dict[str, Any] = Field(default_factory=dict)
    event_id: Name | None = None
    parent_event_id: Name | None = None
    cost: Cost | None = None
    artifact_refs: list[Digest] = Field(default_factory=list)
    spilled: Annotated[list[PayloadStringBlobReference], Field(max_length=256)] = Field(
        default_factory=list
    )


class Event(LazyPydanticModel):
    """One entry of a conversation's log. `void` is null, or says why the entry did not count."""

    model_config = ConfigDict(frozen=True)

    seq: int
    event_id: Name
    parent_event_id: str | None = None
    conversation_id: str
    actor: str
    kind: str
    schema_version: int
    idempotency_key: str
    timestamp: AwareDatetime
    cost: Cost | None = None
    artifact_refs: list[str] = Field(default_factory=list)
    payload: dict[str, Any] = Field(default_factory=dict)
    void: str | None = None

    @cached_property
    def _content(self) -> EventPayload | str:
        model = KINDS.get((self.actor, self.kind))
        if model is None:
            return "unknown kind"
        if self.schema_version > SCHEMA_VERSION:
            return f"schema version {self.schema_version} is newer than this reader"
        try:
            return model.model_validate(self.payload)
        except ValidationError as error:
            return f"unreadable payload: {explain(error)}"
        except (LookupError, TypeError, ValueError):
            return f"unreadable payload: it is not of schema version {self.schema_version}"

    def _with(self, **fields: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in Event.model_fields} | fields)


def content(event: Event) -> EventPayload | str:
    """Return the event's typed payload, or a string that says why the payload is unreadable."""
    return event._content


def voided(event: Event, reason: str) -> Event:
    return event._with(void=reason)


def with_payload(event: Event, payload: dict[str, Any]) -> Event:
    return event._with(payload=payload)


def decode(
    subject: str, data: bytes, seq: int, timestamp: datetime
) -> tuple[Event, list[PayloadStringBlobReference]]:
    """Decode one stream message. Also return the spilled strings that are still to be fetched."""
    conversation, actor, kind = subjects.parse(subject)
    void = None
    try:
        body = PublishedEventBody.model_validate(read_object(data))
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else one_line(str(error))
        void = f"unreadable: {cause}"
        body = PublishedEventBody(
            schema_version=SCHEMA_VERSION,
            idempotency_key=digest(data),
            payload={"raw": data[:1000].decode(errors="replace")},
        )
    # Pruning and exports rely on `artifact_refs`, and a publisher may have omitted its spills.
    unlisted = [each.blob for each in body.spilled if each.blob not in body.artifact_refs]
    event = Event(
        seq=seq,
        event_id=body.event_id or digest(f"{subject} {body.idempotency_key}".encode())[-16:],
        parent_event_id=body.parent_event_id,
        conversation_id=conversation,
        actor=actor,
        kind=kind,
        schema_version=body.schema_version,
        idempotency_key=body.idempotency_key,
        timestamp=timestamp,
        cost=body.cost,
        artifact_refs=body.artifact_refs + unlisted,
        payload=body.payload,
        void=void,
    )
    return event, body.spilled
