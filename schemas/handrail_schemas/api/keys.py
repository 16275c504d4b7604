"""The gateway's API keys and their roles, and the listing of saved secrets."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import AwareDatetime, ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import Name
from handrail_schemas.published_names import published_as

Role = Literal["observe", "operate", "admin"]
"""Each role may do everything that the role before it may do."""


def covers(held: Role, needed: Role) -> bool:
    roles = get_args(Role)
    return roles.index(held) >= roles.index(needed)


@published_as("NewKey")
class CreateApiKeyRequest(LazyPydanticModel):
    """A request to create an API key."""

    # FastAPI warns about a request body whose validator is built late.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=False)

    name: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]+$", max_length=100)]
    """Who or what the key is for."""
    role: Role
    expires_at: AwareDatetime | None = None


@published_as("KeyInfo")
class ApiKeyMetadata(LazyPydanticModel):
    """An API key's metadata, without the key itself."""

    model_config = ConfigDict(frozen=True)

    id: Name
    tenant: Name
    name: str
    role: Role
    created_at: AwareDatetime
    created_by: str | None
    """The id of the key that created this one, or `HANDRAIL_API_KEY`. Null if it was created on the
    bus.
    """
    expires_at: AwareDatetime | None
    enabled: bool = True
    """A key restored from a backup is disabled, because it may have been revoked since."""

    def expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class IssuedKey(ApiKeyMetadata):
    """A newly created API key."""

    key: str = Field(repr=False)
    """The key is shown only this once. Only its digest is stored."""


@published_as("KeyList")
class ApiKeyListResponse(LazyPydanticModel):
    """A list of API keys."""

    keys: list[ApiKeyMetadata]


@published_as("SavedSecret")
class SavedSecretMetadata(LazyPydanticModel):
    """A saved secret's metadata, without its value."""

    name: str
    saved_at: datetime
    saved_by: str
    """The id of the API key that saved the secret."""
