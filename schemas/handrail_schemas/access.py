"""The gateway's keys: their roles, and what is said of them."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from handrail_schemas.payloads import Name

Role = Literal["observe", "operate", "admin"]
"""Each may do all that the one before it may."""


def covers(held: Role, needed: Role) -> bool:
    roles = get_args(Role)
    return roles.index(held) >= roles.index(needed)


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    name: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]+$", max_length=100)]
    """Who or what it is for."""
    role: Role
    expires_at: AwareDatetime | None = None


class KeyInfo(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: Name
    tenant: Name
    name: str
    role: Role
    created_at: AwareDatetime
    created_by: str | None
    """The id of the key that made it, or `HANDRAIL_API_KEY`. Null if it was made on the bus."""
    expires_at: AwareDatetime | None
    enabled: bool = True
    """A key that came from a backup is off, as it may have been revoked since."""

    def expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class IssuedKey(KeyInfo):
    key: str = Field(repr=False)
    """Shown this once. Only its digest is stored."""


class KeyList(BaseModel):
    keys: list[KeyInfo]


class SavedSecret(BaseModel):
    name: str
    saved_at: datetime
    saved_by: str
    """The id of the key."""
