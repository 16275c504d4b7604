"""The requests and replies that tunnel a TCP connection from a gateway into a sandbox.

None of them is stored. The gateway asks for each chunk only after it has forwarded the previous
one, so no data piles up in between.
"""

from pydantic import ConfigDict

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import Name, SandboxPortalDestination
from handrail_schemas.limits import KIB

PIECE_BYTES = 256 * KIB
POLL_SECONDS = 10


class _TunnelMessageModel(LazyPydanticModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class TunnelOpenRequest(_TunnelMessageModel):
    """Asks a runtime to open a connection into a sandbox."""

    conversation: Name
    sandbox_id: Name
    destination: SandboxPortalDestination


class TunnelOpenReply(_TunnelMessageModel):
    """Gives the id of the connection that was opened."""

    link: Name


class TunnelDataRequest(_TunnelMessageModel):
    """Sends data or closes the connection. With neither field set, it asks for received data."""

    send: bytes = b""
    close: bool = False


class TunnelDataReply(_TunnelMessageModel):
    """Carries the data that was received from the sandbox."""

    data: bytes = b""
    """Empty if nothing arrived within POLL_SECONDS."""
    ended: bool = False
