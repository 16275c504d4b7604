"""Interrupts the restored conversations that were running at the time of the backup."""

from contextlib import aclosing
from datetime import UTC, datetime

from handrail_bus.log import cursor
from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.management import subjects_in
from handrail_schemas import subjects
from handrail_schemas.events.envelope import SCHEMA_VERSION, PublishedEventBody, decode
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import new_id

# An interrupt alone would tell the model that its open actions were not run, which nobody knows.
NOTE = (
    "Handrail restored this conversation from a backup of {when:%Y-%m-%d %H:%M} UTC. Whatever "
    "happened after that is missing here. Your last calls may have run, even those marked as not "
    "run, and so may later ones. Check before you repeat anything that must not happen twice."
)


async def halt_unfinished(connection: NatsConnection, when: datetime) -> list[tuple[str, str]]:
    """Interrupt them, and return the tenant and id of each. No worker may be connected."""
    halted = []
    for tenant, conversation in await _conversations(connection):
        state = await _load(connection, tenant, conversation)
        if state.too_new:
            settings_of(state)  # This raises: only a release that can fold the log can stop it.
        if not state.is_idle or state.phase == "paused" or state.open_actions:
            note = {"text": NOTE.format(when=when.astimezone(UTC))}
            for kind, payload in (("message", note), ("interrupt", {})):
                key = f"restore:{new_id()}"
                body = PublishedEventBody(
                    schema_version=SCHEMA_VERSION, idempotency_key=key, payload=payload
                )
                subject = subjects.event(tenant, conversation, "user", kind)
                async with connection.jetstream() as jetstream:
                    data = body.model_dump_json(exclude_defaults=True).encode()
                    await jetstream.publish(subject, data)
            halted.append((tenant, conversation))
    return halted


async def _conversations(connection: NatsConnection) -> list[tuple[str, str]]:
    found = await subjects_in(connection, subjects.STREAM, "handrail.*.*.*.created")
    names = dict.fromkeys(tuple(subject.split(".")[1:3]) for subject in found)
    return [(t, c) for t, c in names if subjects.is_name(t) and subjects.is_name(c)]


async def _load(connection: NatsConnection, tenant: str, conversation: str) -> ConversationState:
    """Fold a conversation without fetching its blobs, on which the fold never depends."""
    state, subject = ConversationState(conversation), subjects.events(tenant, conversation)
    async with connection.jetstream() as jetstream:
        last = (await jetstream.get_last_msg(subjects.STREAM, subject)).seq or 0
    async with aclosing(cursor.follow(connection, subject, 0)) as messages:
        while state.seq < last:
            message = await anext(messages)
            seq, at = message.metadata.sequence.stream, message.metadata.timestamp
            fold(state, decode(message.subject, message.data, seq, at)[0])
    return state
