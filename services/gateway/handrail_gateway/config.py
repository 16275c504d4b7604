"""What a gateway is told by its operator."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from handrail_bus.conversations import Conversations
from handrail_bus.saved_fingerprints import SavedFingerprints
from handrail_bus.starting import MakeSettings
from handrail_gateway.bodies import Offer
from handrail_schemas.transient import Load


@dataclass(frozen=True)
class Tenant:
    conversations: Conversations
    make_settings: MakeSettings
    export: Callable[[str, IO[bytes]], Awaitable[None]]
    import_: Callable[[IO[bytes]], Awaitable[str]]
    offer: Offer
    replicas: Callable[[], list[Load]]
    unnamed_endpoint: Callable[[Mapping[str, Any]], str | None]
    """Describes a model endpoint in these settings that the operator has not named, if any."""
    saved_fingerprints: SavedFingerprints


@dataclass(frozen=True)
class GatewayConfig:
    tenants: Mapping[str, Tenant]
    api_key: str = field(repr=False)
    api_key_tenant: str
    hosts: Sequence[str]
    """Patterns of the names that it answers to, beside addresses and `localhost`."""
    exposed: bool
    """It listens beyond loopback."""
    origins: Sequence[str]
    requests_per_minute: int
    sockets_per_key: int
    spool: Path
    """A folder for exports on their way in or out."""
    portal_url: str | None = None
    """Each portal is served under a name below its host."""
