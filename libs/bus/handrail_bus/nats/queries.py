"""Request and reply on plain NATS.

A reply is `{"answer": ...}`, or `{"error": message, "code": code}` if the query failed. The asker
raises the kind of error that the handler raised, such as ResourceNotFoundError. An unexpected
failure is a fault of the replica that answered, which another may not share, so the asker raises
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


async def ask(
    connection: NatsConnection,
    service: str,
    subject: str,
    query: BaseModel | None,
    kind: type[Answer],
    seconds: float = ANSWER_SECONDS,
    other_errors: type[HandrailError] = ServiceUnavailableError,
) -> Answer:
    """Send a query. An error of a kind that only the service knows is raised as `other_errors`."""
    data = await connection.request(subject, to_json(query), seconds)
    if data is None:
        raise ServiceUnavailableError(
            f"No {service} is running. Start one with `handrail serve {service}`."
        )
    reply = from_json(data)
    match reply:
        case {"error": message}:
            raise of_code(reply.get("code", ServiceUnavailableError.code), message, other_errors)
        # During an upgrade, a replica of release 0.1.0 may answer. Read as an answer, its error
        # would pass for an empty file.
        case {"answer": {"error": [code, message]}}:
            raise of_code(code, message, other_errors)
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
            cause = one_line(repr(error))
            data = _error_reply(ServiceUnavailableError(f"The query failed: {cause}"))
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
