"""Asks a runtime to mask what a person has typed, or for the saved secrets' fingerprints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads.base import Name

TEXT_CHARS = 100_000
"""A longer text is sent in parts, so that each fits a message of the bus."""
PAGE_FINGERPRINTS = 2000


class MaskSecretsQuery(LazyPydanticModel):
    """Asks a runtime to mask a conversation's secrets in a text."""

    conversation: Name
    text: str = Field(repr=False)


class MaskSecretsAnswer(LazyPydanticModel):
    """The text with its secrets masked."""

    text: str


class SecretFingerprint(LazyPydanticModel):
    """Enough to recognise one form of a secret's value, without white space and backslashes."""

    name: str
    size: int = Field(gt=0)
    hint: str = Field(pattern="^[01]+$")
    """The parity of each of the first bytes."""
    salt: str
    digest: str


class SecretFingerprintList(LazyPydanticModel):
    """A list of secrets' fingerprints."""

    fingerprints: list[SecretFingerprint] = Field(default_factory=list)


class SecretFingerprintQuery(LazyPydanticModel):
    """Asks for the saved secrets' fingerprints, starting at `offset`."""

    offset: int = Field(ge=0)


class SecretFingerprintPage(SecretFingerprintList):
    """A page of the saved secrets' fingerprints."""

    more: bool


class SecretsToExcludeFromUpload(NamedTuple):
    """What a client must keep out of the files that it sends."""

    values: Mapping[str, str]
    fingerprints: Sequence[SecretFingerprint] = ()
