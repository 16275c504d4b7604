"""One settings model, one order: flag, environment, file, default."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from handrail_schemas import limits, subjects
from handrail_schemas.errors import Invalid, one_line
from handrail_schemas.payloads import (
    HOST_ADVICE,
    BaseUrl,
    Confirm,
    Created,
    DriverName,
    Hosts,
    Mode,
    Name,
    Network,
    SandboxName,
    Steps,
    provider_of,
)
from handrail_schemas.text import decode

FILE_NAME = "config.toml"
FILE_BYTES = limits.MIB

_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(
    lambda value: value.replace(",", " ").split() if isinstance(value, str) else value
)
_HostName = Annotated[str, Field(pattern=r"^(\*|(\*\.)?[a-z0-9_.-]+)$"), _AnyCase]
_Origin = Annotated[str, Field(pattern=r"^https?://[^\s/?#@*]+$"), _AnyCase]
_Endpoint = BaseUrl | Annotated[str, Field(pattern=r"^(\*|\w+)$")]
FROZEN = {
    "model",
    "sandbox",
    "confirm",
    "max_steps",
    "checkpoints",
    "guidance",
    "mode",
    "network",
    "allow_hosts",
}
"""The settings that a conversation keeps under the same names."""
_ADVICE = {
    "allow_hosts": HOST_ADVICE,
    "base_url": "it must be an http:// or https:// URL, without a user name",
    "url": "it must be an http:// or https:// URL, without a user name",
    "tenant": "use 1 to 64 of A-Z a-z 0-9 _ -",
    "tenants": "use 1 to 64 of A-Z a-z 0-9 _ - for each, with commas between",
    "model_endpoints": "list base URLs, providers such as anthropic, or *",
    "gateway_hosts": "write names like handrail.example.com or *.example.com, without a port",
    "gateway_origins": "write origins like https://app.example.com, without a path or a *",
}


def _default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "handrail"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="HANDRAIL_", frozen=True)

    home: Path = Field(default_factory=_default_home)
    model: Annotated[str, Field(max_length=512)] | None = None
    base_url: BaseUrl | None = None
    model_api_key: SecretStr | None = None
    model_driver: Annotated[DriverName, _AnyCase] | None = None
    model_endpoints: Annotated[list[_Endpoint], _Listed, NoDecode] = Field(default_factory=list)
    sandbox: Annotated[SandboxName, _AnyCase] = "bwrap"
    confirm: Annotated[Confirm, _AnyCase] = "risky"
    max_steps: Steps = limits.MAX_STEPS
    mode: Annotated[Mode, _AnyCase] = "build"
    network: Annotated[Network, _AnyCase] = "off"
    allow_hosts: Annotated[Hosts, _Listed, NoDecode] = Field(default_factory=list)
    checkpoints: bool = True
    guidance: bool = True
    guidance_home: Path | None = None
    policy: Path | None = None
    analyzers: Annotated[list[str], _Listed, NoDecode] = Field(default_factory=list)
    reviewer_model: str | None = None
    reviewer_base_url: BaseUrl | None = None
    reviewer_api_key: SecretStr | None = None
    secrets_key: SecretStr | None = None
    secret_command: str | None = None
    sandbox_seconds: Annotated[int, Field(ge=1)] = limits.SANDBOX_SECONDS
    sandbox_memory_mib: Annotated[int, Field(ge=32)] = limits.SANDBOX_MEMORY_BYTES // limits.MIB
    sandbox_disk_mib: Annotated[int, Field(ge=1)] = limits.SANDBOX_DISK_BYTES // limits.MIB
    sandbox_processes: Annotated[int, Field(ge=16)] = limits.SANDBOX_PROCESSES
    url: BaseUrl | None = None
    nats_url: SecretStr | None = None
    nats_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    database_url: SecretStr | None = None
    max_conversations: Annotated[int, Field(ge=1)] = limits.CONVERSATIONS_PER_WORKER
    sandbox_idle_seconds: Annotated[int, Field(ge=1)] = limits.SANDBOX_IDLE_SECONDS
    log_prompts: bool = False
    tenant: Name = subjects.DEFAULT_TENANT
    tenants: Annotated[list[Name], _Listed, NoDecode] = Field(default_factory=list)
    workspace_root: Annotated[list[Path], NoDecode] = Field(default_factory=list)
    api_key: SecretStr | None = None
    gateway_hosts: Annotated[list[_HostName], _Listed, NoDecode] = Field(default_factory=list)
    gateway_origins: Annotated[list[_Origin], _Listed, NoDecode] = Field(default_factory=list)
    requests_per_minute: Annotated[int, Field(ge=1, le=10**9)] = limits.REQUESTS_PER_MINUTE
    sockets_per_key: Annotated[int, Field(ge=1)] = limits.SOCKETS_PER_KEY
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    health_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    verdict_key: SecretStr | None = None
    verdict_public_key: str | None = None

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> Any:
        return (sources["init_settings"],)  # `load` merges the layers, to know which gave what

    @field_validator("home", "policy", "guidance_home")
    @classmethod
    def _real(cls, path: Path | None) -> Path | None:
        return path and Path(os.path.realpath(os.path.expanduser(path)))

    @field_validator("workspace_root", mode="before")
    @classmethod
    def _folders(cls, value: object) -> object:
        names = value.split(os.pathsep) if isinstance(value, str) else value
        if not isinstance(names, list):
            return names
        return [os.path.abspath(os.path.expanduser(str(name))) for name in names if name]

    @property
    def served_tenants(self) -> list[str]:
        return list(dict.fromkeys(self.tenants)) or [self.tenant]

    @property
    def shared(self) -> bool:
        """Whether tenants must be kept from each other."""
        return len(self.served_tenants) > 1

    def for_tenant(self, tenant: str) -> "Settings":
        return self.model_copy(update={"tenant": tenant, "tenants": self.served_tenants})

    def roots_for_serve(self) -> list[Path]:
        return self._own_part(self.workspace_root)

    def roots_for_up(self) -> list[Path]:
        return self._own_part(self.workspace_root or [Path.cwd()])

    def _own_part(self, roots: list[Path]) -> list[Path]:
        return [root / self.tenant for root in roots] if self.shared else roots

    def allowed_endpoints(self) -> list[str] | None:
        """What conversations may name beside the configured model's. None allows any."""
        unbounded = "*" in self.model_endpoints or not (self.model_endpoints or self.shared)
        return None if unbounded else self.model_endpoints

    def for_conversation(self, **given: Any) -> Created:
        """What a new conversation freezes: the fields that are given, and ours for the rest."""
        ours = self.model_dump(include=FROZEN)
        ours["driver"] = self.model_driver
        if given.get("model", self.model) == self.model:
            ours["base_url"] = self.base_url
        return Created(**(ours | given))


def load(**flags: Any) -> Settings:
    """Flags that are None, and settings that are empty, count as not given."""
    environment = _given(EnvSettingsSource(Settings)())
    layers = {"flag": _given(flags), "environment": environment}
    home = layers["flag"].get("home") or environment.get("home") or _default_home()
    path = Path(os.path.expanduser(home)) / FILE_NAME
    layers["file"] = _given(_read(path))
    merged = layers["file"] | environment | layers["flag"]

    keyed = next((layer for layer in layers.values() if "model_api_key" in layer), {})
    if not _same_endpoint(keyed, merged):
        del merged["model_api_key"]
    try:
        return Settings(**merged)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = next(label for label, layer in layers.items() if name in layer)
        where = {
            "flag": f"--{name.replace('_', '-').replace('-hosts', '-host')}",
            "environment": f"HANDRAIL_{name.upper()}",
            "file": f"{name} in {path}",
        }
        raise Invalid(
            f"{where[source]} is not valid: {_ADVICE.get(name, problem['msg'])}."
        ) from None


def _same_endpoint(layer: dict[str, Any], merged: dict[str, Any]) -> bool:
    """A key is for the base URL that was set beside it, or else for that model's provider."""
    if "base_url" in layer:
        return str(layer["base_url"]).rstrip("/") == str(merged["base_url"]).rstrip("/")
    return "model" not in layer or provider_of(layer["model"]) == provider_of(merged["model"])


def _given(values: dict[str, Any]) -> dict[str, Any]:
    stripped = {k: v.strip() if isinstance(v, str) else v for k, v in values.items()}
    return {name: value for name, value in stripped.items() if value not in (None, "", [], ())}


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
        if len(data) > FILE_BYTES:
            raise ValueError("it is over 1 MiB")
        table = tomllib.loads(decode(data))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise Invalid(f"Cannot read {path}: {one_line(str(error))}. Mend or remove it.") from None
    known = [name for name in Settings.model_fields if name != "home"]
    values = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_").removeprefix("handrail_")
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean {near[0]}?" if near else f"The settings are {', '.join(known)}."
            raise Invalid(f"{path} has no setting called {key[:60]!r}. {advice}")
        if name in values:
            raise Invalid(f"{path} sets {name} twice. Remove one.")
        values[name] = value
    return values
