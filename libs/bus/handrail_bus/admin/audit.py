"""Creates the auditor's consumer, because the auditor's NATS user may not create one itself."""

from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from handrail_bus.nats.connection import NatsConnection
from handrail_schemas.subjects import STREAM

CONSUMER = "audit"


async def ensure_consumer(connection: NatsConnection) -> None:
    """Create the consumer if it is missing. An existing consumer keeps its position."""
    async with connection.jetstream() as jetstream:
        try:
            await jetstream.consumer_info(STREAM, CONSUMER)
        except NotFoundError:
            config = ConsumerConfig(
                name=CONSUMER,
                durable_name=CONSUMER,
                deliver_policy=DeliverPolicy.ALL,
                ack_policy=AckPolicy.EXPLICIT,
            )
            await jetstream.add_consumer(STREAM, config)
