"""The streams that Handrail needs. One that exists is left as its operator set it up.

Direct get is off everywhere: it would let a reader bounce stored messages onto any subject.
"""

from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StorageType, StreamConfig
from nats.js.errors import NotFoundError

from handrail_schemas import subjects

LEASE_SECONDS = 5
MAX_CONSUMERS = 1_000_000  # newer servers allow only 1,000 unless told a number


def blob_bucket(tenant: str) -> str:
    return f"handrail_blobs_{tenant}"


def lease_bucket(tenant: str) -> str:
    return f"handrail_leases_{tenant}"


async def ensure_streams(jetstream: JetStreamContext, tenant: str) -> None:
    blobs, leases = blob_bucket(tenant), lease_bucket(tenant)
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
        StreamConfig(
            name=f"KV_{leases}",
            subjects=[f"$KV.{leases}.>"],
            storage=StorageType.MEMORY,
            max_age=LEASE_SECONDS,
            duplicate_window=LEASE_SECONDS,
            max_msgs_per_subject=1,
            allow_rollup_hdrs=True,
        ),
    ):
        assert config.name
        try:
            await jetstream.stream_info(config.name)
        except NotFoundError:
            await jetstream.add_stream(config)
