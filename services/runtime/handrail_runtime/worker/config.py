"""The settings that an operator gives to a runtime."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from handrail_core import sealing
from handrail_runtime.protocol import SandboxResourceLimits
from handrail_runtime.worker.secret_resolver import SecretResolverConfig
from handrail_schemas.config.external_agents import ExternalAgentConfig
from handrail_schemas.policy.policy_file import SecurityPolicy


@dataclass(frozen=True)
class RuntimeWorkerOperatorConfig:
    """The operator's settings for one runtime worker."""

    data: Path
    verdict_key: Callable[[], bytes]
    """Returns the security service's public key."""
    find_program: Callable[[str, Path], str]
    roots: Sequence[Path] | None
    """The folders that conversations may use. None allows any: the user is the operator."""
    allow_local: bool
    sandbox_limits: SandboxResourceLimits
    policy: SecurityPolicy
    policy_file: Path | None
    vault: SecretResolverConfig
    guidance_home: Path | None = None
    """The folder to treat as the home folder, where a user keeps skills and agent types."""
    images: Sequence[str] = ()
    """Patterns for the images that conversations may use. With none, Docker is not used."""
    agents: Mapping[str, ExternalAgentConfig] = field(default_factory=dict)

    def sealing_key(self) -> str:
        """Return the public key with which clients seal secrets for this runtime, in base64."""
        return b64encode(sealing.public_key_of(self.vault.key())).decode()
