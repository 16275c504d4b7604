"""Copies the log, every tenant's blobs, the hashed keys and the automations while the services run.

A blob is stored before the event that names it, and stays until its conversation is deleted. The
blobs are copied after the log, so they include every blob that the log names, except those of a
conversation that was deleted meanwhile.
"""

from datetime import UTC, datetime
from typing import IO

from handrail_bus import archive, records, snapshots
from handrail_bus.connection import Connection
from handrail_bus.keyring import KEY_STREAM
from handrail_bus.streams import is_blob_stream
from handrail_schemas import __version__, subjects


def goes_with_the_log(stream: str) -> bool:
    return stream in (KEY_STREAM, *records.STREAMS) or is_blob_stream(stream)


async def back_up(connection: Connection, file: IO[bytes]) -> int:
    """Write a backup to `file`, which must not block. Return the number of events at its start."""
    writer = archive.Writer(file)
    writer.add(archive.About(begun=datetime.now(UTC), release=__version__))
    log = await snapshots.take(connection, subjects.STREAM, writer.add)
    for name in filter(goes_with_the_log, await snapshots.stream_names(connection)):
        await snapshots.take(connection, name, writer.add)
    writer.end()
    return int(log.state["messages"])
