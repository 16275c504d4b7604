"""The steps of a script."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments that are a string are sent as they are, even if that is no JSON."""

    tool: str
    arguments: dict[str, Any] | str


def call(tool: str, /, **arguments: Any) -> Call:
    return Call(tool, arguments)


@dataclass(frozen=True)
class Reply:
    """Text, calls, or both. With `cut`, the stream breaks off half way."""

    text: str = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    cut: bool = False


@dataclass(frozen=True)
class Fault:
    """An HTTP error in place of a reply."""

    status: int
    message: str = "The script says so."
    _: KW_ONLY
    retry_after: float | None = None


Answer = str | Call | Sequence[Call] | Reply | Fault
Step = Answer | Callable[[dict[str, Any]], Answer]


def as_reply(answer: Answer) -> Reply | Fault:
    if isinstance(answer, Reply | Fault):
        return answer
    if isinstance(answer, str):
        return Reply(answer)
    return Reply(calls=[answer] if isinstance(answer, Call) else answer)
