"""The streams that Handrail needs. One that exists is left as its operator set it up.

Direct get is off everywhere: it would let a reader bounce stored messages onto any subject.
"""

from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StorageType, StreamConfig
from nats.js.errors import NotFoundError
from nats.js.kv import KeyValue

from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError

LEASE_SECONDS = 5
STRIKE_SECONDS = 86_400
OLDEST_FOR_REPLICAS = (2, 10, 23)  # an older cluster can let two writers win
MAX_CONSUMERS = 1_000_000  # newer servers allow only 1,000 unless told a number
RESTORE_MARK = "HANDRAIL_RESTORING"  # an empty stream, which exists only during a restore


def blob_bucket(tenant: str) -> str:
    return f"handrail_blobs_{tenant}"


def is_blob_stream(name: str) -> bool:
    prefix = f"OBJ_{blob_bucket('')}"
    return name.startswith(prefix) and subjects.is_name(name.removeprefix(prefix))


def lease_bucket(tenant: str) -> str:
    return f"handrail_leases_{tenant}"


def strike_bucket(tenant: str) -> str:
    return f"handrail_strikes_{tenant}"


def key_value(jetstream: JetStreamContext, bucket: str) -> KeyValue:
    return KeyValue(bucket, f"KV_{bucket}", f"$KV.{bucket}.", jetstream, direct=False)


def _expiring(bucket: str, seconds: float) -> StreamConfig:
    return StreamConfig(
        name=f"KV_{bucket}",
        subjects=[f"$KV.{bucket}.>"],
        storage=StorageType.MEMORY,
        max_age=seconds,
        duplicate_window=LEASE_SECONDS,
        max_msgs_per_subject=1,
        allow_rollup_hdrs=True,
    )


async def ensure_streams(jetstream: JetStreamContext, tenant: str, replicas: int) -> None:
    with suppress(NotFoundError):
        await jetstream.stream_info(RESTORE_MARK)
        raise HandrailError(
            "A restore of this bus has not ended. Wait for it, or run `handrail restore` again."
        )
    blobs = blob_bucket(tenant)
    for config in (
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
            allow_rollup_hdrs=True,
        ),
        _expiring(lease_bucket(tenant), LEASE_SECONDS),
        _expiring(strike_bucket(tenant), STRIKE_SECONDS),
    ):
        assert config.name
        try:
            await jetstream.stream_info(config.name)
        except NotFoundError:
            await jetstream.add_stream(config, num_replicas=replicas)
