"""Notices that the log has lost its last events, as it can after a disk fault or a power cut.

The persister saves the position of the newest event that it has read in a bucket of its own. If
the log no longer holds that event, some conversations have lost events, and only the persister's
signed heads say which. Workers therefore wait until the persister has stopped those conversations
and saved a new position.

nats-server may give a lost event's sequence to a later event, so a position includes the time.
"""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from typing import Self

from pydantic import AwareDatetime, ValidationError

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.management import stored_message
from handrail_bus.nats.records import KeyValueRecordStore
from handrail_common.logger import logger
from handrail_schemas import subjects
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.envelope import Event

BUCKET = "handrail_positions"
CLOCK_ROUNDING = timedelta(milliseconds=1)
POLL_SECONDS = 0.25
POLLS_PER_WARNING = 120
CLUSTER_POLLS = 12  # A newly elected leader may still be applying the last events.


class LogPosition(LazyPydanticModel):
    """Identifies one event of the log. It is a stored format."""

    seq: int
    stored_at: AwareDatetime
    conversation: str

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(seq=event.seq, stored_at=event.timestamp, conversation=event.conversation_id)


async def saved_position(connection: NatsConnection) -> LogPosition | None:
    with suppress(ValidationError):
        return LogPosition.model_validate_json((await _records(connection).get("persister")).data)
    return None


async def save_position(connection: NatsConnection, position: LogPosition | None) -> None:
    data = position.model_dump_json().encode() if position else b""
    await _records(connection).put("persister", data)


async def is_lost(connection: NatsConnection, position: LogPosition) -> bool:
    """Whether the event is gone from the log, other than by the pruning of its conversation."""
    for _ in range(CLUSTER_POLLS if connection.clustered else 0):
        if await _is_accounted_for(connection, position):
            return False
        await asyncio.sleep(POLL_SECONDS)
    return not await _is_accounted_for(connection, position)


async def wait_for_loss_check(connection: NatsConnection) -> None:
    """Return at once, unless the log has lost events that the persister has yet to deal with."""
    for poll in count():
        position = await saved_position(connection)
        if position is None or await _is_accounted_for(connection, position):
            return
        if poll % POLLS_PER_WARNING == 0:
            logger.warning(
                "the log has lost events, so work waits until a persister has checked it",
                lost_sequence=position.seq,
            )
        await asyncio.sleep(POLL_SECONDS)


async def _is_accounted_for(connection: NatsConnection, position: LogPosition) -> bool:
    if message := await stored_message(connection, subjects.STREAM, seq=position.seq):
        return abs(datetime.fromisoformat(message["time"]) - position.stored_at) < CLOCK_ROUNDING
    if not subjects.is_name(position.conversation):
        return False
    subject = subjects.event(connection.tenant, position.conversation, "user", "delete")
    deletion = await stored_message(connection, subjects.STREAM, last_by_subj=subject)
    return deletion is not None and deletion["seq"] > position.seq


def _records(connection: NatsConnection) -> KeyValueRecordStore:
    return KeyValueRecordStore(connection, BUCKET, "position")
