"""Copies the log, every tenant's blobs, the hashed keys and the automations while the services run.

A blob is stored before the event that names it, and stays until its conversation is deleted. The
blobs are copied after the log, so they include every blob that the log names, except those of a
conversation that was deleted meanwhile.
"""

from datetime import UTC, datetime
from typing import IO

from handrail_bus.admin import backup_file, stream_snapshots
from handrail_bus.admin.api_keys import KEY_STREAM
from handrail_bus.nats import records
from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.streams import is_blob_stream
from handrail_schemas import __version__, subjects


def is_auxiliary_stream(stream: str) -> bool:
    return stream in (KEY_STREAM, *records.STREAMS) or is_blob_stream(stream)


async def back_up(connection: NatsConnection, file: IO[bytes]) -> int:
    """Write a backup to `file`, which must not block. Return the number of events at its start."""
    writer = backup_file.BackupWriter(file)
    writer.add(backup_file.BackupHeader(begun=datetime.now(UTC), release=__version__))
    log = await stream_snapshots.take_snapshot(connection, subjects.STREAM, writer.add)
    for name in filter(is_auxiliary_stream, await stream_snapshots.stream_names(connection)):
        await stream_snapshots.take_snapshot(connection, name, writer.add)
    writer.end()
    return int(log.state["messages"])
