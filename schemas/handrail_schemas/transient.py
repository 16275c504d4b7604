"""What travels on plain NATS, outside the stream: live progress, and queries with their answers."""

from datetime import date
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from handrail_schemas.costs import Cost
from handrail_schemas.limits import PAGE_SIZE
from handrail_schemas.payloads import Name
from handrail_schemas.state import Status
from handrail_schemas.summary import Summary


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Frame(_Message):
    """Progress that may be lost. The event that ends the work holds the whole result."""

    type: str
    """`text` from the model, `output` from a command, `status` from a service, or `retry`,
    after which the text starts again."""
    work: str
    """`think:<turn>` or `execute:<action id>`, among others."""
    text: str


class ListQuery(_Message):
    """Conversations, newest first."""

    search: Annotated[str, Field(max_length=1000)] | None = None
    status: Status | None = None
    parent: Name | None = None
    """Give the sub-agents of this one. Otherwise sub-agents are left out."""
    sub_agents: bool = False
    """Without `parent`, list all sub-agents too."""
    needs_approval: bool = False
    """List only those with an action that waits for approval, whatever their status."""
    before: Name | None = None
    """The last id of the previous page."""
    limit: Annotated[int, Field(ge=1, le=PAGE_SIZE)] = 50


class Listing(_Message):
    conversations: list[Summary]
    """Without pending actions, and with long texts shortened."""
    more: bool


class FolderQuery(_Message):
    """Whether the runtimes can work in a folder that a client has."""

    path: Annotated[str, Field(max_length=4096)]
    folder_id: Annotated[str, Field(max_length=64)]


class FolderAnswer(_Message):
    in_place: bool


class SealingKey(_Message):
    public: str
    """X25519, in base64."""


class CostQuery(_Message):
    conversation: Name | None = None
    """With its sub-agents."""
    since: date | None = None
    """The first day, in UTC."""


class CostReport(_Message):
    total: Cost
    by_model: dict[str, Cost]
    by_day: dict[str, Cost] = Field(default_factory=dict)


class SearchQuery(_Message):
    words: Annotated[str, Field(max_length=1000)]
    """Each must begin a word of the event, in any letter case."""
    limit: Annotated[int, Field(ge=1, le=PAGE_SIZE // 4)] = 20


class Hit(_Message):
    conversation: str
    seq: int
    actor: str
    kind: str
    excerpt: str


class Hits(_Message):
    hits: list[Hit]
    """Newest first."""
    more: bool


class ReceiptQuery(_Message):
    """For a publisher who does not fold the log: what became of an event."""

    conversation: Name
    seq: Annotated[int, Field(ge=1, le=2**62)]


class Receipt(_Message):
    event_id: str
    void: str | None


class Deleted(_Message):
    conversations: list[str]
    """The one that was named, and its sub-agents."""


class Load(_Message):
    """How busy one replica is. Each says so every few seconds."""

    service: Name
    id: Name
    pool: Name
    machine: Annotated[str, Field(max_length=255)]
    version: Annotated[str, Field(max_length=64)]
    conversations: int = 0
    capacity: int | None = None
    """Null for the persister, which attends to all."""
    draining: bool = False
    lag: float = 0
    """The longest that an event waited for it since its last word, in seconds."""
