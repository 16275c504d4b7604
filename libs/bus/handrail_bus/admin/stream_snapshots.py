"""Snapshots, restores and deletes whole streams. Only a snapshot keeps sequences and timestamps.

The server waits only seconds for the other side of a transfer. The data therefore always goes to
or comes from a local file, and never a pipe that another process could stall.
"""

import asyncio
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from nats.aio.msg import Msg
from nats.js.errors import NotFoundError

from handrail_bus.admin.backup_file import BackupRecord, JetStreamStreamInfo
from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.management import api
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, one_line
from handrail_schemas.limits import KIB

PIECE_BYTES = 128 * KIB
SILENCE_SECONDS = 60
WHOLE_STREAM_SECONDS = 3600  # The time that the server gets to check, unpack or copy a stream.


async def stream_names(connection: NatsConnection) -> list[str]:
    names: list[str] = []
    while True:
        page = await api(connection, "STREAM.NAMES", offset=len(names))
        names += page["streams"] or ()
        if len(names) >= page["total"]:
            return names


async def consumer_names(connection: NatsConnection, stream: str) -> list[str]:
    """Return the first thousand names, or an empty list if the stream does not exist."""
    async with connection.jetstream() as jetstream:
        with suppress(NotFoundError):
            listed = await jetstream._api_request(f"$JS.API.CONSUMER.NAMES.{stream}", timeout=10)
            return list(listed["consumers"] or ())
    return []


async def delete(connection: NatsConnection, name: str) -> None:
    """Delete a stream, after waiting for the server to give up any abandoned transfer of it.

    During such a transfer, a cluster lists the stream but cannot describe it. When the cluster
    gives up on the transfer, it removes whichever stream has that name by then.
    """
    deadline = time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline and name in await stream_names(connection):
        with suppress(ServiceUnavailableError):
            await api(connection, f"STREAM.INFO.{name}", timeout=2)
            break
        await asyncio.sleep(0.2)
    async with connection.jetstream() as jetstream:
        with suppress(NotFoundError):
            await jetstream.delete_stream(name)


async def take_snapshot(
    connection: NatsConnection, name: str, keep: Callable[[BackupRecord], None]
) -> JetStreamStreamInfo:
    """Pass the stream's description and then each piece to `keep`. Consumers are left out."""
    inbox, queue = connection.new_inbox(), asyncio.Queue[Msg | None]()
    request = {"deliver_subject": inbox, "no_consumers": True, "chunk_size": PIECE_BYTES}
    async with connection.subscribe(
        inbox, queue.put_nowait, on_loss=lambda: queue.put_nowait(None)
    ):
        answer = await api(connection, f"STREAM.SNAPSHOT.{name}", SILENCE_SECONDS, **request)
        keep(stream := JetStreamStreamInfo.model_validate(answer))
        pieces, why = 0, "a part of it was lost"
        with suppress(TimeoutError):
            while message := await asyncio.wait_for(queue.get(), SILENCE_SECONDS):
                if not message.data:
                    headers = message.headers or {}
                    if pieces and headers.get("Status", "204") == "204":
                        return stream
                    why = one_line(headers.get("Description", why))
                    break
                pieces += 1
                if message.reply and not message.reply.endswith(f".{pieces}"):
                    break
                keep(message.data)
                if message.reply:  # The reply lets the server send more.
                    await connection.publish(message.reply)
    raise ServiceUnavailableError(f"The copy of {name} broke off: {why}. Run the backup again.")


async def restore_snapshot(
    connection: NatsConnection, stream: JetStreamStreamInfo, pieces: Iterable[bytes], replicas: int
) -> None:
    """Create the stream from its snapshot, and return once each replica has all of it."""
    config = stream.config | {"num_replicas": replicas}
    config.pop("placement", None)  # The placement names servers of the old bus.
    begun = await api(
        connection, f"STREAM.RESTORE.{stream.name}", config=config, state=stream.state
    )
    for piece in pieces:
        if await connection.request(begun["deliver_subject"], piece, SILENCE_SECONDS) != b"":
            raise _failed(stream, "it stopped taking the data")
    ended = await connection.request(begun["deliver_subject"], b"", WHOLE_STREAM_SECONDS)
    answer = json.loads(ended or b"{}")
    if "state" not in answer:
        raise _failed(stream, answer.get("error", {}).get("description", "it gave no answer"))
    if answer["state"]["last_seq"] < stream.state.get("last_seq", 0):
        raise _failed(stream, "its last messages could not be read")
    deadline = time.monotonic() + WHOLE_STREAM_SECONDS
    while replicas > 1 and not await _replicated(connection, stream.name, replicas):
        if time.monotonic() > deadline:
            raise _failed(stream, "a replica did not catch up")
        await asyncio.sleep(0.2)


async def _replicated(connection: NatsConnection, name: str, replicas: int) -> bool:
    with suppress(ServiceUnavailableError):
        cluster = (await api(connection, f"STREAM.INFO.{name}")).get("cluster", {})
        followers = cluster.get("replicas") or ()
        current = [each for each in followers if each["current"] and not each.get("lag")]
        return "leader" in cluster and len(current) >= replicas - 1
    return False


def _failed(stream: JetStreamStreamInfo, why: str) -> HandrailError:
    return HandrailError(
        f"nats-server did not restore {stream.name}: {one_line(why, 200)}. "
        "See its log and its free space, then restore again."
    )
