"""Asks an agent service for what the model was sent at an earlier step."""

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask
from handrail_schemas import subjects
from handrail_schemas.rpc.replay import (
    ModelRequestQuery,
    ReconstructedModelRequest,
    ReconstructedModelRequestChunk,
)


async def fetch_model_request(
    log: EventLog, conversation: str, step: int
) -> ReconstructedModelRequest:
    text, more = "", True
    while more:
        query = ModelRequestQuery(conversation=conversation, step=step, offset=len(text))
        subject = subjects.query(log.tenant, "request")
        piece = await ask(log.connection, "agent", subject, query, ReconstructedModelRequestChunk)
        text, more = text + piece.text, piece.more
    return ReconstructedModelRequest.model_validate_json(text)
