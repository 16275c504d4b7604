"""What the service needs of a webhook's source."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import aiohttp

from handrail_schemas.automations import Delivery
from handrail_schemas.files import Edit

Json = dict[str, Any]
Thread = dict[str, str]
MARK = "<!-- handrail:"


@dataclass(frozen=True)
class Happening:
    key: str
    """The same however often it is delivered, and made only of what is signed."""
    event: str
    sender: str = ""
    title: str = ""
    text: str = ""
    thread: Thread = field(default_factory=dict)
    """Those with the same `id` here share a conversation."""
    ours: bool = False
    """A reply of Handrail's, or another program's. It must not set off the next."""


@dataclass(frozen=True)
class Whereabouts:
    setup: Json = field(default_factory=dict)
    """For a new conversation, unless the automation says otherwise."""
    conversation: str | None = None
    """One that the thread belongs to already."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Changes:
    conversation: str
    title: str
    snapshot: str
    repo: str | None
    branch: str | None
    edits: Callable[[str | None], Awaitable[tuple[str, list[Edit]]]]


class Source:
    """A call to its API raises Later or Rejected."""

    api_url: ClassVar[str] = ""

    def __init__(self, http: aiohttp.ClientSession, url: str | None, token: str) -> None:
        self.http, self.url, self.token = http, (url or self.api_url).rstrip("/"), token

    @staticmethod
    def read(delivery: Delivery, payload: Json) -> Happening | Json:
        """Or what to answer, if it is only a greeting."""
        raise NotImplementedError

    async def locate(self, thread: Thread) -> Whereabouts:
        return Whereabouts()

    async def propose(self, thread: Thread, changes: Changes, result: str) -> str | None:
        """Offer the changes for review, once. Gives the link."""
        return None

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        """Unless a reply with that mark is there already."""


def at(value: Any, *path: str) -> str:
    """Empty if it is missing."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return str(value) if isinstance(value, str | int) else ""


def inert(text: str) -> str:
    """The model's Markdown, such that nobody is called, and nothing is hidden or loaded."""
    for active in ("@", "&#", "&commat;", "<", "!["):
        text = text.replace(active, active[0] + "\u200b" + active[1:])
    return text
