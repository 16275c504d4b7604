"""The queries that services answer outside the stream."""

from datetime import date
from typing import Annotated

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import Name
from handrail_schemas.fold.state import Status
from handrail_schemas.fold.summary import Summary
from handrail_schemas.limits import PAGE_SIZE
from handrail_schemas.published_names import published_as


class _ServiceQueryOrAnswerBaseModel(LazyPydanticModel):
    model_config = ConfigDict(frozen=True)


class _UrlQueryModel(_ServiceQueryOrAnswerBaseModel):
    """A query whose fields are also a route's parameters.

    FastAPI takes their descriptions from `Field`, not from docstrings, and warns about a validator
    that is built late.
    """

    model_config = ConfigDict(defer_build=False)


class ConversationListQuery(_UrlQueryModel):
    """Asks for a page of conversations, newest first."""

    search: Annotated[str, Field(max_length=1000)] | None = None
    status: Status | None = None
    parent: Name | None = Field(
        default=None,
        description="List the sub-agents of this conversation. Otherwise sub-agents are left out.",
    )
    sub_agents: bool = Field(
        default=False, description="Without `parent`, list all sub-agents too."
    )
    needs_approval: bool = Field(
        default=False,
        description="List only those with an action that awaits approval, whatever their status.",
    )
    before: Name | None = Field(default=None, description="The last id of the previous page.")
    limit: Annotated[int, Field(ge=1, le=PAGE_SIZE)] = 50


@published_as("Listing")
class ConversationListResponse(_ServiceQueryOrAnswerBaseModel):
    """A page of conversations."""

    conversations: list[Summary]
    """The summaries have no pending actions, and their long texts are shortened."""
    more: bool


class RuntimeSharesClientFolderQuery(_UrlQueryModel):
    """Asks whether the runtimes can work directly in a client's folder."""

    path: Annotated[str, Field(max_length=4096)]
    folder_id: Annotated[str, Field(max_length=64)]


@published_as("FolderAnswer")
class RuntimeSharesClientFolderAnswer(_ServiceQueryOrAnswerBaseModel):
    """Says whether the runtimes can work directly in the folder."""

    in_place: bool


class SecretEncryptionPublicKey(_ServiceQueryOrAnswerBaseModel):
    """The public key with which to encrypt secrets for the runtimes."""

    public: str
    """An X25519 key, in base64."""


class CostQuery(_UrlQueryModel):
    """Asks for a report of model costs."""

    conversation: Name | None = Field(
        default=None, description="Report only this conversation and its sub-agents."
    )
    since: date | None = Field(default=None, description="The first day, in UTC.")


class CostReport(_ServiceQueryOrAnswerBaseModel):
    """Model costs in total, by model and by day."""

    total: Cost
    by_model: dict[str, Cost]
    by_day: dict[str, Cost] = Field(default_factory=dict)


class EventTextSearchQuery(_UrlQueryModel):
    """Asks for the events that contain some words."""

    words: Annotated[str, Field(max_length=1000)] = Field(
        description="Each word must begin a word of the event, in any letter case."
    )
    limit: Annotated[int, Field(ge=1, le=PAGE_SIZE // 4)] = 20


@published_as("Hit")
class EventSearchHit(_ServiceQueryOrAnswerBaseModel):
    """An event that matches a search."""

    conversation: str
    seq: int
    actor: str
    kind: str
    excerpt: str


@published_as("Hits")
class EventSearchResults(_ServiceQueryOrAnswerBaseModel):
    """The results of a search."""

    hits: list[EventSearchHit]
    """The matches, newest first."""
    more: bool


class EventWasAcceptedQuery(_ServiceQueryOrAnswerBaseModel):
    """Asks whether an event counted, for a publisher that does not fold the log."""

    conversation: Name
    seq: Annotated[int, Field(ge=1, le=2**62)]


class EventAcceptanceAnswer(_ServiceQueryOrAnswerBaseModel):
    """Says why an event was void. `void` is null if the event counted."""

    event_id: str
    void: str | None


@published_as("Deleted")
class ConversationDeletionResult(_ServiceQueryOrAnswerBaseModel):
    """The result of a deletion."""

    conversations: list[str]
    """The conversation that was named, and its sub-agents."""


@published_as("Load")
class ReplicaLoadReport(_ServiceQueryOrAnswerBaseModel):
    """How busy one replica is. Each replica reports this every few seconds."""

    service: Name
    id: Name
    pool: Name
    machine: Annotated[str, Field(max_length=255)]
    version: Annotated[str, Field(max_length=64)]
    conversations: int = 0
    capacity: int | None = None
    """Null for the persister, which serves all conversations."""
    draining: bool = False
    lag: float = 0
    """The longest that an event has waited for the replica since its last report, in seconds."""
