"""The gateway's configuration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail_core.conversations import ConversationStore
from handrail_core.creation import MakeSettings
from handrail_core.exports.exporter import ConversationExporterImporter
from handrail_core.secrets.saved_fingerprints import SecretFingerprintCache
from handrail_gateway.bodies import InstallationDefaults
from handrail_schemas.rpc.queries import ReplicaLoadReport


@dataclass(frozen=True)
class TenantContext:
    """The conversations, operations and defaults that the routes use for one tenant."""

    conversations: ConversationStore
    make_settings: MakeSettings
    exporter: ConversationExporterImporter
    installation: InstallationDefaults
    replicas: Callable[[], list[ReplicaLoadReport]]
    unnamed_endpoint: Callable[[Mapping[str, Any]], str | None]
    """Describes a model endpoint in these settings that the operator has not named, if any."""
    saved_fingerprints: SecretFingerprintCache


@dataclass(frozen=True)
class GatewayConfig:
    """The tenants that a gateway serves, and the operator's access settings and limits."""

    tenants: Mapping[str, TenantContext]
    api_key: str = field(repr=False)
    api_key_tenant: str
    hosts: Sequence[str]
    """Patterns of the host names that the gateway accepts, besides IP addresses and `localhost`."""
    exposed: bool
    """Whether the gateway listens on more than the loopback interface."""
    origins: Sequence[str]
    requests_per_minute: int
    sockets_per_key: int
    spool: Path
    """The folder for the temporary files of imports and exports."""
    portal_url: str | None = None
    """The base URL for portals. Each portal is served on a subdomain of its host."""
