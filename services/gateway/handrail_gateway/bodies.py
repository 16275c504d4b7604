"""What the API takes and gives, beyond the events and summaries of the schemas."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from handrail_schemas.access import Role
from handrail_schemas.chain import Head, PublicKey
from handrail_schemas.events import Event, Key
from handrail_schemas.limits import SECRETS
from handrail_schemas.payloads import (
    Adjustable,
    Images,
    SandboxName,
    SettingsChange,
    ToolSpecs,
)
from handrail_schemas.payloads.control import KeptPaths, Reviewed, Unattributed
from handrail_schemas.setups import Setup
from handrail_schemas.transient import Load

Text = Annotated[str, Field(min_length=1)]
Point = Annotated[str, Field(max_length=64, description="`step:N`, or an event's id or `seq`.")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class NewConversation(Setup):
    """Whatever is left out comes from the gateway's own settings."""

    task: Text | None = None
    """The first message. Without one, the conversation stays idle."""
    images: Images = Field(default_factory=list)
    """For that message. Store each as a blob first."""
    secrets: Annotated[dict[str, str], Field(max_length=SECRETS)] = Field(default_factory=dict)
    """Values by name. They are sealed before they are stored."""
    registered: ToolSpecs | None = None
    """Functions that the caller will run, and answer for with `handling` events."""


class NewEvent(_Request):
    """An event to publish as the user."""

    kind: Literal[
        "message",
        "approval",
        "pause",
        "resume",
        "interrupt",
        "settings",
        "secret",
        "handling",
        "takeover",
        "action",
        "release",
        "rewind",
    ]
    payload: dict[str, Any] = Field(default_factory=dict)
    idempotency_key: Key | None = None
    """Posting again with the same key has no further effect."""
    schema_version: Literal[1] = 1


class NewFork(_Request):
    at: Point | None = None
    """By default, the latest."""
    message: Text | None = None
    """Sets the fork going. Without one, it waits."""
    settings: SettingsChange = Field(default_factory=SettingsChange)


class NewRewind(_Request):
    at: Point
    files: bool = True
    unattributed: Unattributed | None = None
    """What to do with changes whose author is not known. If there are any, null is refused."""
    keep: KeptPaths = Field(default_factory=list)
    """Files and folders to leave as they are, from the top of the workspace."""
    reviewed: Reviewed = ""
    """The `digest` of a preview. If given, `revert` holds only for the paths that it listed."""


class NewRerun(_Request):
    to: Point | None = None


class NewVerification(_Request):
    heads: list[Head] = Field(default_factory=list, fail_fast=True)
    """Those that an observer has kept."""
    keys: Annotated[list[PublicKey], Field(max_length=100)] = Field(default_factory=list)
    """That may have signed the database's heads. By default, the persister's own."""


class NewPortal(_Request):
    to: Literal["editor", "desktop", "port"]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    by: str = ""


class Entrance(BaseModel):
    url: str
    """For a browser, within a minute."""


class SecretValue(_Request):
    value: str


class EventPage(BaseModel):
    events: list[Event]
    more: bool


class ModelProfile(BaseModel):
    name: str
    model: str
    context_window: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    fallbacks: list[str] = Field(default_factory=list)


class Offer(BaseModel):
    defaults: Adjustable
    sandbox: SandboxName
    image: str | None
    workspace_roots: list[str]
    """As the gateway was told. A runtime elsewhere may have others."""
    profiles: list[ModelProfile]
    """Likewise."""


class Site(Offer):
    version: str
    tenant: str
    role: Role
    key_id: str


class Cluster(BaseModel):
    replicas: list[Load]


class Stored(BaseModel):
    digest: str


class Problem(BaseModel):
    detail: str
