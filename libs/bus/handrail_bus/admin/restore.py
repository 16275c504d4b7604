"""Fills an empty bus from a backup.

A backup lacks whatever ran after it was made, so no worker may see a restored conversation before
that conversation has been interrupted:

1. The whole file is checked before the bus is touched.
2. The bus is marked first and unmarked last. No service can connect to a marked bus, even if this
   process dies half way. Another restore can connect, and starts again from the beginning.
3. The restore fails if it finds a worker that connected before the mark.
4. Whatever grants access may have been revoked after the backup, so it is restored disabled.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import IO

from handrail_bus.admin import backup_file, stream_snapshots
from handrail_bus.admin.backup import is_auxiliary_stream
from handrail_bus.admin.restored_access import KeysAndAutomationsDisabledByRestore, suspend_access
from handrail_bus.admin.restored_conversations import halt_unfinished
from handrail_bus.nats import management
from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.queries import answering
from handrail_bus.nats.streams import RESTORE_MARK
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.fold.due_work import WAKE_UP_EVENTS

UNDER_WAY = "handrail_restore"


@dataclass(frozen=True)
class BackupRestoreResult:
    """What a restore brought back, and what it interrupted or disabled."""

    events: int
    halted: list[tuple[str, str]]
    """The tenant and id of each conversation that now waits for a resume."""
    suspended: KeysAndAutomationsDisabledByRestore


def check(file: IO[bytes]) -> backup_file.BackupHeader:
    """Read the file to its end, and raise InvalidInputError unless it is a complete backup."""
    described = [record for record in backup_file.read(file) if not isinstance(record, bytes)]
    log, *others = names = [
        each.name for each in described if isinstance(each, backup_file.JetStreamStreamInfo)
    ]
    if (
        log != subjects.STREAM
        or not all(map(is_auxiliary_stream, others))
        or len(set(names)) < len(names)
    ):
        raise backup_file.damaged()
    assert isinstance(described[0], backup_file.BackupHeader)
    return described[0]


async def restore(
    connection: NatsConnection, file: IO[bytes], header: backup_file.BackupHeader, replicas: int
) -> BackupRestoreResult:
    """Restore a `file` that has passed `check`. The connection must be `bare`."""
    if await connection.request(UNDER_WAY, b"", timeout=5) is not None:
        raise HandrailError("Another restore is filling this bus. Wait for it to end.")
    async with answering(connection, UNDER_WAY):
        names = await _handrail_streams(connection)
        if RESTORE_MARK in names:  # A failed restore left the other streams, which may not answer.
            names = [RESTORE_MARK]
        found = {name: await _info(connection, name) for name in names}
        if any(messages for messages, _ in found.values()):
            raise HandrailError(
                "The bus holds data already. Restore into a new bus, or a new data folder."
            )
        # Streams that the operator created keep their replicas, even if fewer were asked for here.
        replicas = max([replicas, *(copies for _, copies in found.values())])
        await _refuse_workers(connection)
        if RESTORE_MARK not in found:
            async with connection.jetstream() as jetstream:
                await jetstream.add_stream(name=RESTORE_MARK, num_replicas=replicas)
            try:
                await _refuse_workers(connection)
            except HandrailError:
                await stream_snapshots.delete(connection, RESTORE_MARK)
                raise
        try:
            restored = await _fill(connection, file, header, replicas)
        except BaseException:
            with suppress(ServiceUnavailableError):  # If the clean-up fails, the mark stays.
                await _empty(connection)
                await stream_snapshots.delete(connection, RESTORE_MARK)
            raise
        await stream_snapshots.delete(connection, RESTORE_MARK)
        return restored


async def _fill(
    connection: NatsConnection, file: IO[bytes], header: backup_file.BackupHeader, replicas: int
) -> BackupRestoreResult:
    await _empty(connection)
    for stream, pieces in _streams(file):
        await stream_snapshots.restore_snapshot(connection, stream, pieces, replicas)
    events, _ = await _info(connection, subjects.STREAM)
    suspended = await suspend_access(connection)
    return BackupRestoreResult(events, await halt_unfinished(connection, header.begun), suspended)


def _streams(file: IO[bytes]) -> Iterator[tuple[backup_file.JetStreamStreamInfo, Iterator[bytes]]]:
    file.seek(0)
    for are_pieces, records in groupby(
        backup_file.read(file), lambda each: isinstance(each, bytes)
    ):
        if not are_pieces:
            *_, stream = records
        else:
            assert isinstance(stream, backup_file.JetStreamStreamInfo)
            yield stream, (each for each in records if isinstance(each, bytes))


async def _handrail_streams(connection: NatsConnection) -> list[str]:
    names = await stream_snapshots.stream_names(connection)
    return [n for n in names if n in (subjects.STREAM, RESTORE_MARK) or is_auxiliary_stream(n)]


async def _info(connection: NatsConnection, name: str) -> tuple[int, int]:
    """Return the stream's number of messages and its number of replicas."""
    info = await management.api(connection, f"STREAM.INFO.{name}")
    return info["state"]["messages"], info["config"]["num_replicas"]


async def _empty(connection: NatsConnection) -> None:
    for name in await _handrail_streams(connection):
        if name != RESTORE_MARK:
            await stream_snapshots.delete(connection, name)


async def _refuse_workers(connection: NatsConnection) -> None:
    """Raise if a service is connected. Workers are found through the names of their consumers."""
    tenant = connection.tenant
    probes = [
        ("persister", subjects.presence(tenant, subjects.SHARED_POOL, "persister")),
        ("automation", subjects.query(tenant, "automation")),
    ]
    for name in await stream_snapshots.consumer_names(connection, subjects.STREAM):
        match name.split(":"):
            case service, tenant, pool if service in WAKE_UP_EVENTS:
                probes.insert(0, (service, subjects.presence(tenant, pool, service)))
    for service, subject in probes:
        if await connection.request(subject, b"", timeout=5) is not None:
            raise HandrailError(
                f"The {service} service is connected to this bus. "
                "Stop every service, restore, and then start them."
            )
