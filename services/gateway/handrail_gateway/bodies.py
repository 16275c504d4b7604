"""The API's request and response bodies, other than the shared events and summaries."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from handrail_gateway.http_errors import ErrorReason
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.api.keys import Role
from handrail_schemas.events.envelope import Event, Key
from handrail_schemas.events.hash_chain import PublicKey, SignedHashChainHead
from handrail_schemas.events.payloads import (
    POSTABLE_KINDS,
    ChangeableConversationSettings,
    Images,
    SandboxName,
    SettingsChange,
    ToolSpecs,
)
from handrail_schemas.events.payloads.control import KeptPaths, Reviewed, Unattributed
from handrail_schemas.limits import SECRETS
from handrail_schemas.published_names import published_as
from handrail_schemas.rpc.queries import ReplicaLoadReport

Text = Annotated[str, Field(min_length=1)]
Point = Annotated[str, Field(max_length=64, description="`step:N`, or an event's id or `seq`.")]


class _StrictRequestBody(BaseModel):
    """A request body that rejects unknown fields."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


@published_as("NewConversation")
class CreateConversationRequest(NewConversationSettings):
    """A conversation to create. Omitted settings come from the gateway's own."""

    task: Text | None = None
    """The first message. Without one, the conversation stays idle."""
    images: Images = Field(default_factory=list)
    """Images for the first message. Store each as a blob first."""
    secrets: Annotated[dict[str, str], Field(max_length=SECRETS)] = Field(default_factory=dict)
    """Values by name. They are sealed before they are stored."""
    registered: ToolSpecs | None = None
    """Tools that the caller runs itself, and whose results it posts as `handling` events."""


@published_as("NewEvent")
class PublishUserEventRequest(_StrictRequestBody):
    """An event to publish as the user."""

    kind: Literal[POSTABLE_KINDS]  # type: ignore[valid-type]
    payload: dict[str, Any] = Field(default_factory=dict)
    idempotency_key: Key | None = None
    """Posting again with the same key has no further effect."""
    schema_version: Literal[1] = 1


@published_as("NewFork")
class ForkConversationRequest(_StrictRequestBody):
    """A request to fork a conversation."""

    at: Point | None = None
    """The point to fork from. By default, this is the latest."""
    message: Text | None = None
    """A message that starts the fork. Without one, the fork waits."""
    settings: SettingsChange = Field(default_factory=SettingsChange)


@published_as("NewRewind")
class RewindConversationRequest(_StrictRequestBody):
    """A request to rewind a conversation, or to preview that rewind."""

    at: Point
    files: bool = True
    unattributed: Unattributed | None = None
    """What to do with changes whose author is not known. If there are any, null is refused."""
    keep: KeptPaths = Field(default_factory=list)
    """Files and folders to leave as they are, from the top of the workspace."""
    reviewed: Reviewed = ""
    """The `digest` of a preview. If given, `revert` holds only for the paths that it listed."""


@published_as("NewRerun")
class RerunRecordedActionsRequest(_StrictRequestBody):
    """A request to run the recorded actions again in a fork."""

    to: Point | None = None


@published_as("NewVerification")
class VerifyConversationHashChainRequest(_StrictRequestBody):
    """A request to verify a conversation against signed heads."""

    heads: list[SignedHashChainHead] = Field(default_factory=list, fail_fast=True)
    """The signed heads that an observer has kept."""
    keys: Annotated[list[PublicKey], Field(max_length=100)] = Field(default_factory=list)
    """The keys that may have signed the database's heads. By default, the persister's own."""


@published_as("NewPortal")
class OpenSandboxPortalRequest(_StrictRequestBody):
    """A request to open the sandbox's editor, its desktop or one of its ports."""

    to: Literal["editor", "desktop", "port"]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    by: str = ""


@published_as("Entrance")
class SandboxPortalLinkResponse(BaseModel):
    """The link to an open portal."""

    url: str
    """Open this URL in a browser within a minute."""


@published_as("SecretValue")
class StoreSecretRequest(_StrictRequestBody):
    """The value of a secret to store."""

    value: str


class EventPage(BaseModel):
    """One page of a conversation's events."""

    events: list[Event]
    more: bool


@published_as("ModelProfile")
class SelectableModelProfileSummary(BaseModel):
    """A model profile that conversations may name."""

    name: str
    model: str
    context_window: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    fallbacks: list[str] = Field(default_factory=list)


class InstallationDefaults(BaseModel):
    """The defaults and choices that an installation offers for new conversations."""

    defaults: ChangeableConversationSettings
    sandbox: SandboxName
    image: str | None
    workspace_roots: list[str]
    """The roots in the gateway's own settings. A runtime elsewhere may have others."""
    profiles: list[SelectableModelProfileSummary]
    """The profiles in the gateway's own settings. An agent service elsewhere may have others."""


@published_as("Site")
class InstallationAndCallerInfoResponse(InstallationDefaults):
    """The installation's version and defaults, and the caller's identity."""

    version: str
    tenant: str
    role: Role
    key_id: str


@published_as("Cluster")
class ServiceReplicaLoadsResponse(BaseModel):
    """The service replicas that are running, with their load."""

    replicas: list[ReplicaLoadReport]


@published_as("Stored")
class StoredBlobDigestResponse(BaseModel):
    """The digest under which a blob was stored."""

    digest: str


@published_as("Problem")
class HttpErrorResponse(BaseModel):
    """The body of an error response."""

    detail: str
    reason: Annotated[
        ErrorReason | None,
        Field(
            description="Names the cause, where the status alone does not tell a client what to do."
        ),
    ] = None
