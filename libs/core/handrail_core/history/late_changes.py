"""Asks the runtime that has a conversation's files to checkpoint what a job or portal changed."""

from pydantic import BaseModel, ConfigDict

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.queries import ask
from handrail_schemas import subjects
from handrail_schemas.errors import Refused
from handrail_schemas.events.payloads import Name
from handrail_schemas.fold.state import State
from handrail_schemas.limits import CHECKPOINT_SECONDS

PRESENCE_SECONDS = 5


class SaveChangesQuery(BaseModel):
    """Asks a runtime to checkpoint a conversation's files now."""

    model_config = ConfigDict(defer_build=True)

    conversation: Name


class SaveChangesAnswer(BaseModel):
    """A runtime's reply to a request for a checkpoint. `problem` is empty on success."""

    model_config = ConfigDict(defer_build=True)

    problem: str = ""


def save_subject(tenant: str, host: str) -> str:
    return subjects.files(tenant, f"{host}-save")


async def save_late_changes(connection: NatsConnection, state: State) -> None:
    """Return once the log has the checkpoint, if one was needed and the host has a runtime."""
    if state.sandbox.host is None:
        return
    subject = save_subject(connection.tenant, state.sandbox.host)
    if await connection.request(subject, b"", PRESENCE_SECONDS) is None:
        return
    query = SaveChangesQuery(conversation=state.id)
    answer = await ask(connection, "runtime", subject, query, SaveChangesAnswer, CHECKPOINT_SECONDS)
    if answer.problem:
        raise Refused(f"The latest changes to the files cannot be recorded: {answer.problem}.")
