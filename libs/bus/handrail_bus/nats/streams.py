"""Creates the streams that Handrail needs. An existing stream is left as its operator set it up.

Direct get is off everywhere, because it would let a reader redirect stored messages to any subject.
Roll-ups are off too, because any writer could empty a stream with one.
"""

import asyncio
from dataclasses import dataclass

from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StorageType, StreamConfig, StreamInfo
from nats.js.errors import NotFoundError
from nats.js.kv import KeyValue

from handrail_common.logger import logger
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError
from handrail_schemas.limits import LEASE_SECONDS

CONVERSATION_LEASE_SECONDS = 120
CRASH_COUNT_SECONDS = 86_400
OLDEST_FOR_REPLICAS = (2, 10, 23)  # An older cluster can let two writers win.
MAX_CONSUMERS = 1_000_000  # Newer servers allow only 1,000 by default.
POLL_SECONDS = 0.5
POLLS_PER_WARNING = 60
RESTORE_MARK = "HANDRAIL_RESTORING"  # This empty stream exists only during a restore.


@dataclass(frozen=True)
class JetStreamCreationOptions:
    """How to create the streams that do not exist yet."""

    replicas: int = 1
    lease_seconds: float = LEASE_SECONDS
    leases_on_disk: bool = False


def blob_bucket(tenant: str) -> str:
    return f"handrail_blobs_{tenant}"


def is_blob_stream(name: str) -> bool:
    prefix = f"OBJ_{blob_bucket('')}"
    return name.startswith(prefix) and subjects.is_name(name.removeprefix(prefix))


def lease_bucket(tenant: str) -> str:
    return f"handrail_leases_{tenant}"


def conversation_lease_bucket(tenant: str) -> str:
    return f"handrail_tenures_{tenant}"


def crash_count_bucket(tenant: str) -> str:
    return f"handrail_strikes_{tenant}"


def key_value(jetstream: JetStreamContext, bucket: str) -> KeyValue:
    return KeyValue(bucket, f"KV_{bucket}", f"$KV.{bucket}.", jetstream, direct=False)


def _expiring(bucket: str, seconds: float, on_disk: bool) -> StreamConfig:
    return StreamConfig(
        name=f"KV_{bucket}",
        subjects=[f"$KV.{bucket}.>"],
        storage=StorageType.FILE if on_disk else StorageType.MEMORY,
        max_age=seconds,
        duplicate_window=min(seconds, LEASE_SECONDS),
        max_msgs_per_subject=1,
    )


def _configs(tenant: str, options: JetStreamCreationOptions) -> list[StreamConfig]:
    on_disk = options.leases_on_disk
    blobs = blob_bucket(tenant)
    return [
        StreamConfig(
            name=subjects.STREAM,
            subjects=[subjects.ALL_EVENTS],
            discard=DiscardPolicy.NEW,
            max_consumers=MAX_CONSUMERS,
        ),
        StreamConfig(
            name=f"OBJ_{blobs}",
            subjects=[f"$O.{blobs}.C.>", f"$O.{blobs}.M.>"],
            discard=DiscardPolicy.NEW,
            max_consumers=MAX_CONSUMERS,
        ),
        _expiring(lease_bucket(tenant), options.lease_seconds, on_disk),
        _expiring(conversation_lease_bucket(tenant), CONVERSATION_LEASE_SECONDS, on_disk),
        _expiring(crash_count_bucket(tenant), CRASH_COUNT_SECONDS, on_disk),
    ]


async def ensure_streams(
    jetstream: JetStreamContext, tenant: str, options: JetStreamCreationOptions
) -> float:
    """Create the missing streams, and return the seconds for which this bus keeps a lease."""
    await raise_if_restoring(jetstream)
    found = [
        await _find(jetstream, str(config.name))
        or await jetstream.add_stream(config, num_replicas=options.replicas)
        for config in _configs(tenant, options)
    ]
    return _lease_seconds(found, tenant)


async def wait_for_streams(jetstream: JetStreamContext, tenant: str) -> float:
    """Like `ensure_streams`, but only waits. This is for a NATS user who may not create them."""
    found = [
        await _wait_for(jetstream, str(c.name))
        for c in _configs(tenant, JetStreamCreationOptions())
    ]
    await raise_if_restoring(jetstream)  # This is last, as a restore may have created the streams.
    return _lease_seconds(found, tenant)


async def _wait_for(jetstream: JetStreamContext, name: str) -> StreamInfo:
    polls = 0
    while not (stream := await _find(jetstream, name)):
        if polls % POLLS_PER_WARNING == 0:
            logger.warning(
                "waiting for a stream that only the operator may make; run prepare-bus", stream=name
            )
        polls += 1
        await asyncio.sleep(POLL_SECONDS)
    return stream


def _lease_seconds(streams: list[StreamInfo], tenant: str) -> float:
    """The server expires the leases, so its bucket decides, whatever a process's settings say."""
    ages = {stream.config.name: stream.config.max_age for stream in streams}
    return ages[f"KV_{lease_bucket(tenant)}"] or LEASE_SECONDS


async def raise_if_restoring(jetstream: JetStreamContext) -> None:
    if await _find(jetstream, RESTORE_MARK):
        raise HandrailError(
            "A restore of this bus has not ended. Wait for it, or run `handrail restore` again."
        )


async def _find(jetstream: JetStreamContext, name: str) -> StreamInfo | None:
    try:
        return await jetstream.stream_info(name)
    except NotFoundError:
        return None
