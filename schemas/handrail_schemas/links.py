"""A TCP connection from a gateway into a sandbox, as requests and replies. None of it is stored.

The gateway asks for each piece once it has passed on the one before, so nothing piles up between.
"""

from pydantic import BaseModel, ConfigDict

from handrail_schemas.limits import KIB
from handrail_schemas.payloads import Destination, Name

PIECE_BYTES = 256 * KIB
POLL_SECONDS = 10


class _Message(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Dial(_Message):
    conversation: Name
    sandbox_id: Name
    destination: Destination


class Dialled(_Message):
    link: Name


class Move(_Message):
    """With neither field, it asks for a piece."""

    send: bytes = b""
    close: bool = False


class Moved(_Message):
    data: bytes = b""
    """Empty if nothing came for POLL_SECONDS."""
    ended: bool = False
