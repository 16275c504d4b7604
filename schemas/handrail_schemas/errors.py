"""Failures that a person can act on."""

from collections.abc import Sequence
from typing import Any, Protocol

from handrail_schemas.formats.text import truncate
from handrail_schemas.formats.url_credentials import without_logins


class HandrailError(Exception):
    """Something went wrong for a known reason. The message is one line: cause, then remedy."""

    code = "failed"

    def __str__(self) -> str:
        """Hide credentials, as the message may quote a library error that holds a proxy URL."""
        return without_logins(super().__str__())


class ResourceNotFoundError(HandrailError):
    """The conversation, or another thing that was named, does not exist."""

    code = "not_found"


class ForbiddenError(HandrailError):
    """The thing that was asked for exists, but nobody may have it."""

    code = "forbidden"


class StateConflictError(HandrailError):
    """The current state does not allow the request, as when an event is posted out of turn."""

    code = "refused"


class UserToolCallWhileActionOpenError(StateConflictError):
    """A person's call came while another was open. The same call may count later."""


class InvalidInputError(HandrailError):
    """The input is malformed or past a limit."""

    code = "invalid"


class ServiceUnavailableError(HandrailError):
    """The bus or a service did not answer. The same request may work later."""

    code = "unavailable"


def of_code(
    code: str, message: str, default: type[HandrailError] = StateConflictError
) -> HandrailError:
    """Rebuild an error that crossed the bus. A code that only its service knows gives `default`."""
    kinds = (
        ForbiddenError,
        InvalidInputError,
        ResourceNotFoundError,
        StateConflictError,
        ServiceUnavailableError,
    )
    return {kind.code: kind for kind in kinds}.get(code, default)(message)


class _ValidationErrorLike(Protocol):
    def errors(self) -> Sequence[Any]: ...


def explain(error: _ValidationErrorLike) -> str:
    """Put a validation error on one short line, without echoing the input."""
    problems = []
    for problem in error.errors()[:3]:
        where = ".".join(str(part)[:40] for part in problem["loc"])
        what = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)


def one_line(text: str, limit: int = 400) -> str:
    """Flatten and shorten outside text so that it fits in a message."""
    return truncate(" ".join(text[: limit * 8].split()), limit)
