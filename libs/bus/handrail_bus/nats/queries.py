"""Request and reply on plain NATS.

A reply is `{"answer": ...}`, or `{"error": message, "code": code}` if the query failed. The asker
raises the kind of error that the handler raised, such as ResourceNotFoundError. Any other failure
is a fault of the replica that answered, which another may not share, so the asker raises
ServiceUnavailableError for it.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from nats.aio.msg import Msg
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from handrail_bus.nats.connection import NatsConnection
from handrail_common.logger import logger
from handrail_common.tasks import AsyncioTaskSet, stop
from handrail_schemas import subjects
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import (
    HandrailError,
    ServiceUnavailableError,
    explain,
    of_code,
    one_line,
)
from handrail_schemas.formats.json_values import well_formed

ANSWER_SECONDS = 60
PRESENCE_SECONDS = 3
CONCURRENT_QUERIES = 256

Answer = TypeVar("Answer", bound=BaseModel)
Handler = Callable[[bytes], Awaitable[BaseModel]]


class _LegacyQueryErrorReply(LazyPydanticModel):
    """An error in the form that release 0.1.0 uses for file queries and automation requests."""

    error: tuple[str, str]
    """The error's code and message."""


def with_errors_in_answer(answer: Handler) -> Handler:
    """Reply `{"answer": {"error": [code, message]}}` where an asker of release 0.1.0 expects that.

    Such an asker ignores `code`, so during an upgrade it would report a missing file as an outage.
    A new query does not need this wrapper.
    """

    async def answer_or_error(data: bytes) -> BaseModel:
        try:
            return await answer(data)
        except HandrailError as error:
            return _LegacyQueryErrorReply(error=(error.code, well_formed(str(error))))

    return answer_or_error


async def ask(
    connection: NatsConnection,
    service: str,
    subject: str,
    query: BaseModel | None,
    kind: type[Answer],
    seconds: float = ANSWER_SECONDS,
) -> Answer:
    data = await connection.request(subject, to_json(query), seconds)
    if data is None:
        raise ServiceUnavailableError(
            f"No {service} is running. Start one with `handrail serve {service}`."
        )
    reply = from_json(data)
    if "error" in reply:
        raise of_code(reply.get("code", ""), reply["error"], default=ServiceUnavailableError)
    match reply["answer"]:
        case {"error": [code, message]}:  # See `with_errors_in_answer`.
            raise of_code(code, message)
    return kind.model_validate(reply["answer"])


async def first_answering(
    connection: NatsConnection, service: str, candidates: Iterable[str]
) -> str:
    """Return the first of the subjects on which the service answers. Raise if there is none."""
    for subject in candidates:
        with suppress(ServiceUnavailableError):
            if await connection.request(subject, b"", PRESENCE_SECONDS) is not None:
                return subject
    raise ServiceUnavailableError(
        f"No {service} answers. Start one with `handrail serve {service}`."
    )


async def missing_services(
    connection: NatsConnection, pool: str, services: Sequence[str]
) -> list[str]:
    """Return those of the services that have no worker in the pool."""
    return [name for name in services if not await _is_served(connection, pool, name)]


async def _is_served(connection: NatsConnection, pool: str, service: str) -> bool:
    """Return whether a worker of the pool is connected. A frozen one counts, as it may resume."""
    subject = subjects.presence(connection.tenant, pool, service)
    try:
        return await connection.request(subject, b"", timeout=2) is not None
    except ServiceUnavailableError:
        return connection.connected


def _error_reply(error: HandrailError) -> bytes:
    return to_json({"error": well_formed(str(error)), "code": error.code})


@asynccontextmanager
async def answering(
    connection: NatsConnection,
    subject: str,
    answer: Handler | None = None,
) -> AsyncIterator[None]:
    """Share the requests on `subject` with other replicas. Without `answer`, only show presence."""
    tasks = AsyncioTaskSet()

    async def reply(message: Msg) -> None:
        try:
            if len(tasks) > CONCURRENT_QUERIES:
                raise ServiceUnavailableError("Too many queries at once. Try again shortly.")
            data = to_json({"answer": await answer(message.data) if answer else None})
        except ValidationError as error:
            # During an upgrade, a newer replica may understand the same query.
            data = _error_reply(ServiceUnavailableError(f"Bad query: {explain(error)}"))
        except HandrailError as error:
            data = _error_reply(error)
        except Exception as error:
            logger.exception("a query failed", subject=subject)
            data = _error_reply(HandrailError(f"The query failed: {one_line(repr(error))}"))
        await connection.publish(message.reply, data)

    def receive(message: Msg) -> None:
        # The sender chooses the reply subject, and must not be able to aim the reply at the log.
        # For a sender in another account, the server substitutes a subject that starts with _R_.
        if message.reply.startswith(("_INBOX", "_R_.")):
            tasks.start(reply(message))

    try:
        async with connection.subscribe(subject, receive, group="handrail"):
            yield
    finally:
        await stop(*tasks)
