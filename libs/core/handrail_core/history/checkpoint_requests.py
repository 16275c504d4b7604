"""Asks the runtime that has a conversation's files to checkpoint what a job or portal changed."""

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.queries import ask
from handrail_schemas import subjects
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.payloads import Name
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.limits import CHECKPOINT_SECONDS

PRESENCE_SECONDS = 5


class CheckpointNowQuery(LazyPydanticModel):
    """Asks a runtime to checkpoint a conversation's files now."""

    conversation: Name


class CheckpointNowAnswer(LazyPydanticModel):
    """A runtime's reply to a request for a checkpoint. `problem` is empty on success."""

    problem: str = ""


def save_subject(tenant: str, host: str) -> str:
    return subjects.files(tenant, f"{host}-save")


async def save_late_changes(connection: NatsConnection, state: ConversationState) -> None:
    """Return once the log has the checkpoint, if one was needed and the host has a runtime."""
    if state.sandbox.host is None:
        return
    subject = save_subject(connection.tenant, state.sandbox.host)
    if await connection.request(subject, b"", PRESENCE_SECONDS) is None:
        return
    query = CheckpointNowQuery(conversation=state.id)
    answer = await ask(
        connection, "runtime", subject, query, CheckpointNowAnswer, CHECKPOINT_SECONDS
    )
    if answer.problem:
        raise StateConflictError(
            f"The latest changes to the files cannot be recorded: {answer.problem}."
        )
