"""The configuration of the automation service."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from handrail_core.changes.diffs import CheckpointLocationSettings
from handrail_core.creation import MakeSettings
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.policy.patterns import names_host


@dataclass(frozen=True)
class AutomationServiceConfig:
    """The operator's settings for the automation service."""

    key: bytes = field(repr=False)
    """The private key that decrypts the secrets of automations and subscriptions."""
    make_settings: MakeSettings
    storage: CheckpointLocationSettings
    hosts: Sequence[str] = ()
    """The hosts that the service may send to, besides GitHub, Slack and Linear themselves."""

    def check_destination(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            host, port = (
                parts.hostname or "",
                parts.port or (443 if parts.scheme == "https" else 80),
            )
        except ValueError as error:
            raise InvalidInputError(f"The URL is malformed: {error}.") from None
        if "\\" in parts.netloc or not any(names_host(each, host, port) for each in self.hosts):
            raise InvalidInputError(
                f"Nothing may be sent to {host}:{port}. "
                "Add that to HANDRAIL_WEBHOOK_HOSTS on the automation service."
            )
