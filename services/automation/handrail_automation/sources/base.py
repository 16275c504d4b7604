"""The interface that each source of webhooks implements, and helpers for the sources."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import aiohttp

from handrail_schemas.api.automations import IncomingWebhookRequest
from handrail_schemas.rpc.files import ChangedFileForPullRequestCommit

Json = dict[str, Any]
Thread = dict[str, str]
MARK = "<!-- handrail:"


@dataclass(frozen=True)
class WebhookEvent:
    """What an incoming webhook reports, in a form that is the same for every source."""

    key: str
    """Identifies the event across redeliveries. It is derived only from signed data."""
    event: str
    sender: str = ""
    title: str = ""
    text: str = ""
    thread: Thread = field(default_factory=dict)
    """Where the event happened. Events with the same `id` here share a conversation."""
    ours: bool = False
    """Whether Handrail or another program caused the event, which must then start no run."""


@dataclass(frozen=True)
class ResolvedWebhookRepoAndConversation:
    """The repository and the conversation that a webhook's thread belongs to."""

    setup: Json = field(default_factory=dict)
    """The setup of a new conversation, unless the automation overrides it."""
    conversation: str | None = None
    """The conversation that the thread already belongs to, if any."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class AutomationPullRequestChanges:
    """A conversation's changes to the files, which a source can offer for review."""

    conversation: str
    title: str
    snapshot: str
    repo: str | None
    branch: str | None
    edits: Callable[[str | None], Awaitable[tuple[str, list[ChangedFileForPullRequestCommit]]]]


class BaseVendorWebhookAndReplyAdapter:
    """A service that sends webhooks and takes replies.

    Its methods raise RetryableHttpError or PermanentHttpError.
    """

    api_url: ClassVar[str] = ""

    def __init__(self, http: aiohttp.ClientSession, url: str | None, token: str) -> None:
        self.http, self.url, self.token = http, (url or self.api_url).rstrip("/"), token

    @staticmethod
    def read(delivery: IncomingWebhookRequest, payload: Json) -> WebhookEvent | Json:
        """Parse a delivery. For a handshake or a ping, return the body of the reply instead."""
        raise NotImplementedError

    async def locate(self, thread: Thread) -> ResolvedWebhookRepoAndConversation:
        return ResolvedWebhookRepoAndConversation()

    async def propose(
        self, thread: Thread, changes: AutomationPullRequestChanges, result: str
    ) -> str | None:
        """Offer the changes for review, at most once, and return the link."""
        return None

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        """Reply in the thread, unless it already has a reply with this `mark`."""


def text_at(value: Any, *path: str) -> str:
    """Return the string or integer at a path in JSON as text, or an empty string."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return str(value) if isinstance(value, str | int) else ""


def inert_markdown(text: str) -> str:
    """Defuse a model's Markdown, so that it mentions nobody, hides nothing and loads nothing."""
    for active in ("@", "&#", "&commat;", "<", "!["):
        text = text.replace(active, active[0] + "\u200b" + active[1:])
    return text
