"""The blob that describes a workspace at one moment. This is a stored format."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import Digest
from handrail_schemas.limits import CHECKPOINT_BYTES, MIB

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
PIECE_BYTES = 4 * MIB
MOST_PIECES = 2 * CHECKPOINT_BYTES // PIECE_BYTES


class IncrementalGitPackManifest(LazyPydanticModel):
    """A git tree, and the chunks of a pack with the objects that the parent snapshot lacks."""

    format: Literal[1] = 1
    tree: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] = EMPTY_TREE
    number: Annotated[int, Field(ge=0)] = 0
    parent: Digest | None = None
    pack: Annotated[list[Digest], Field(max_length=MOST_PIECES)] = Field(default_factory=list)
    ignore: str = ""
    """Ignore rules that came from outside the folder."""


NO_FILES = b'{"format":1}'
IGNORED = "ignored"
HOLDS_SECRET = "holds the secret"
"""The start of a reason for leaving a file out. The secret's name follows."""
_DESCRIBED_PATHS = 8


def describe(left_out: dict[str, str], count: int) -> str:
    named = [f"{path} ({why})" for path, why in list(left_out.items())[:_DESCRIBED_PATHS]]
    more = f", and {count - len(named):,} more" if count > len(named) else ""
    return ", ".join(named) + more
