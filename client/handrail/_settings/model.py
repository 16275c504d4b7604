"""Declares every setting of the client and the services, apart from the conversation settings."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from handrail._settings.field_types import (
    AnyCase,
    Code,
    Destination,
    Endpoint,
    Folders,
    HostName,
    ImagePattern,
    KnownTools,
    Listed,
    Origin,
    PluginSources,
    RealPath,
    normalize,
)
from handrail_schemas import limits, subjects
from handrail_schemas.config.external_agents import ExternalAgentConfig
from handrail_schemas.config.profiles import ModelProfileConfig
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.payloads import (
    BaseUrl,
    ConversationCreatedPayload,
    DriverName,
    Name,
    SandboxName,
)
from handrail_schemas.events.payloads.settings import PER_MODEL_SETTINGS

FROZEN = set(ConversationCreatedPayload.model_fields) - {
    "workspace",
    "upload",
    "repo",
    "branch",
    "plugins",
    "unattended",
    "lineage",
    "heritage",
    "registered",
    "pool",
    "rules",
    "version",
}
"""The settings that are copied into a conversation when it is created."""


def default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "handrail"


class Settings(BaseSettings, p.ConversationSettings):
    """Every setting of the client and the services. Use `load` to build it.

    `scripts/generate-docs` copies each field's docstring to docs/reference/settings.md. A closing
    "Default:" sentence describes a default that the field's own value does not show.
    """

    model_config = SettingsConfigDict(
        env_prefix="HANDRAIL_",
        frozen=True,
        enable_decoding=False,  # Lists in the environment are separated by commas, not JSON.
        defer_build=False,
    )

    # Section: The model
    model: Annotated[str, Field(max_length=512)] | None = None
    """[A LiteLLM model name, or a profile](docs/guides/choose-a-model.md)."""
    model_api_key: SecretStr | None = None
    """[The API key](docs/guides/choose-a-model.md#keys) for the base URL or model that is
    configured with it. Default: the provider's own variable, at its own endpoint.
    """
    model_driver: Annotated[DriverName, AnyCase] | None = None
    """`litellm`, or `direct` for OpenAI-compatible endpoints. Default: `direct` for an `openai/`
    model with a base URL.
    """
    model_endpoints: Annotated[list[Endpoint], Listed] = Field(default_factory=list)
    """[The base URLs and providers](docs/reference/gateway.md#model-endpoints) that conversations
    may use in addition to the configured ones, or `*` for all. Default: none; with one tenant, an
    admin may name any.
    """
    profiles: dict[str, ModelProfileConfig] = Field(default_factory=dict)
    """[Profiles](docs/guides/choose-a-model.md#profiles), as JSON."""
    router: Code | None = None
    """[Picks a model for each request](docs/guides/choose-a-model.md#switching-and-routing), as
    `module:function`.
    """
    summary_model: p.ModelName | None = None
    """The model that writes summaries and titles. Default: the conversation's."""
    log_prompts: bool = False
    """Whether to log each model request in full."""

    # Section: The agent
    condenser: Code = "summarize"
    """`summarize`, `forget`, `none`, or
    [`module:function`](docs/guides/manage-long-runs.md#the-condenser).
    """
    titles: bool = True
    """Whether a model writes a title for a long task."""
    tools: KnownTools = None
    """The only [tools](docs/reference/tools.md) that the agent has besides `finish`. Default: all.
    """
    functions: Annotated[list[Code], Listed] = Field(default_factory=list)
    """[Python functions to offer as tools](docs/guides/use-the-python-sdk.md#your-own-functions): a
    name that a package has registered, or `module:function`.
    """
    guidance: bool = True
    """`false` reads no [instruction files or skills](docs/guides/add-instructions-and-skills.md).
    """
    guidance_home: RealPath | None = None
    """The folder that holds [your own skills and agent
    types](docs/guides/add-instructions-and-skills.md#your-own-files). Default: your home folder;
    none for `serve runtime`.
    """
    hooks: bool = True
    """`false` runs no [set-up script or
    hooks](docs/guides/run-set-up-scripts-and-hooks.md#what-a-repository-can-ask-to-run).
    """
    plugins: PluginSources = Field(default_factory=list)
    """[Plugins](docs/guides/use-plugins.md): folders or git URLs."""
    checkpoints: bool = True
    """`false` records no [checkpoints](docs/concepts/workspaces.md#checkpoints) of a folder that is
    used in place.
    """
    agent: Annotated[Name, AnyCase] | None = None
    """[An external agent](docs/guides/run-an-external-agent.md) to run in place of Handrail's."""
    agents: dict[str, ExternalAgentConfig] = Field(default_factory=dict)
    """The external agents that the runtime can start, as tables in `config.toml` or as JSON."""

    # Section: Sandbox and policy
    sandbox: Annotated[SandboxName, AnyCase] = "bwrap"
    """`bwrap`, `docker`, or `local` for none. A runtime under `up` or `serve` allows `local` only
    if its own setting is `local`. Default: [`bwrap`, else `docker`](docs/concepts/sandbox.md).
    """
    image: p.ImageName | None = None
    """The image of a [Docker sandbox](docs/concepts/sandbox.md#docker). Setting it selects
    `docker`. Default: `python:3.13`.
    """
    allow_images: Annotated[list[ImagePattern], Listed] = Field(default_factory=list)
    """Further images that a runtime under `up` or `serve` may run."""
    policy: RealPath | None = None
    """[The policy file](docs/guides/write-a-policy.md), for the security service and the runtime.
    Default: `policy.toml` in the data folder, if it is there.
    """
    analyzers: Annotated[list[str], Listed] = Field(default_factory=list)
    """[Your own analyzers](docs/guides/write-a-policy.md#second-opinions), as `module:function`."""
    reviewer_model: str | None = None
    """A model that gives a second opinion on each action."""
    reviewer_base_url: BaseUrl | None = None
    """The reviewer model's endpoint. Default: the provider's."""
    reviewer_api_key: SecretStr | None = None
    """The reviewer model's API key. Default: the provider's own variable."""
    secret_command: str | None = None
    """The runtime's program for [looking up a
    secret](docs/guides/use-secrets.md#look-up-short-lived-secrets).
    """
    sandbox_memory_mib: Annotated[int, Field(ge=32)] = limits.SANDBOX_MEMORY_BYTES // limits.MIB
    """[A sandbox's limit](docs/concepts/sandbox.md#limits) on memory."""
    sandbox_disk_mib: Annotated[int, Field(ge=1)] = limits.SANDBOX_DISK_BYTES // limits.MIB
    """A sandbox's limit on disk space."""
    sandbox_processes: Annotated[int, Field(ge=16)] = limits.SANDBOX_PROCESSES
    """A sandbox's limit on processes."""
    sandbox_seconds: Annotated[int, Field(ge=1)] = limits.SANDBOX_SECONDS
    """A sandbox's maximum lifetime."""
    sandbox_cpus: Annotated[float, Field(ge=0.01, le=10_000)] = limits.SANDBOX_CPUS
    """A sandbox's limit on CPUs, only in `docker`."""
    sandbox_idle_seconds: Annotated[int, Field(ge=1)] = limits.SANDBOX_IDLE_SECONDS
    """How long an unused sandbox lasts."""

    # Section: Services
    home: RealPath = Field(default_factory=default_home)
    """The data folder. Default: `$XDG_DATA_HOME/handrail`, else `~/.local/share/handrail`."""
    url: BaseUrl | None = None
    """A gateway's URL. Every command about conversations then uses that gateway, with
    `HANDRAIL_API_KEY`.
    """
    api_key: SecretStr | None = None
    """On a gateway, the admin key of `HANDRAIL_TENANT`; on a client, the key to send. Default:
    generated, and stored in `keys/gateway`.
    """
    nats_url: SecretStr | None = None
    """An existing bus, or several URLs with commas. `run` is then only a client of the services
    there. Default: the embedded server.
    """
    nats_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    """The number of copies of each stream, when Handrail creates the streams on a cluster."""
    lease_seconds: Annotated[int, Field(ge=3, le=60)] = limits.LEASE_SECONDS
    """How long a worker may be silent before another takes over its conversations, from 3 to 60.
    It is stored in the bus when Handrail creates the streams, and every worker reads it there.
    """
    database_url: SecretStr | None = None
    """`postgresql://USER:PASSWORD@HOST/NAME`, for the persister. Needs the `postgres` extra.
    Default: SQLite in the data folder.
    """
    tenant: Name = subjects.DEFAULT_TENANT
    """The tenant in all subjects."""
    tenants: Annotated[list[Name], Listed] = Field(default_factory=list)
    """[The tenants](docs/reference/gateway.md#tenants) that `up`, `serve` and `rebuild` work for.
    Default: `HANDRAIL_TENANT`.
    """
    workspace_root: Folders = Field(default_factory=list)
    """The folders that a runtime under `up` or `serve` may use, separated by colons. With several
    tenants, each has only `<folder>/<tenant>`. Default: for `up`, the current folder; for `serve`,
    none.
    """
    max_conversations: Annotated[int, Field(ge=1)] = limits.CONVERSATIONS_PER_WORKER
    """How many conversations one agent, security or runtime replica works on at once, for each
    tenant.
    """
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    """Pruning [deletes](docs/guides/export-verify-and-delete.md#deleting-and-retention) a
    conversation that has had no event for this long. Default: never.
    """
    host: str = "127.0.0.1"
    """The address of `serve gateway`."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    """The gateway's port."""
    health_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The port on which a service answers `/alive` and `/ready`, on `HANDRAIL_HOST`."""
    gateway_hosts: Annotated[list[HostName], Listed] = Field(default_factory=list)
    """[Further names](docs/reference/gateway.md#hosts-and-origins) that the gateway answers to."""
    gateway_origins: Annotated[list[Origin], Listed] = Field(default_factory=list)
    """The origins whose web pages may call the gateway."""
    portal_url: Origin | None = None
    """The domain below which [portals](docs/guides/open-an-editor-or-preview.md#host-names) are
    served. Default: `localhost`.
    """
    requests_per_minute: Annotated[int, Field(ge=1, le=10**9)] = limits.REQUESTS_PER_MINUTE
    """The rate limit for one key at one gateway."""
    sockets_per_key: Annotated[int, Field(ge=1)] = limits.SOCKETS_PER_KEY
    """The most open WebSockets for one key at one gateway."""
    webhook_hosts: Annotated[list[Destination], Listed] = Field(default_factory=list)
    """The hosts to which [the automation service](docs/guides/send-events-to-a-webhook.md) may send
    requests, such as `*.example.com`.
    """

    # Section: Service keys
    verdict_key: SecretStr | None = None
    """The security service's private key, which signs verdicts. Default: generated, and stored in
    `keys/verdict`.
    """
    verdict_public_key: str | None = None
    """The matching public key, for a runtime with another data folder. Default: `keys/verdict.pub`.
    """
    secrets_key: SecretStr | None = None
    """The runtimes' key, which decrypts [conversations' secrets](docs/guides/use-secrets.md).
    Default: generated, and stored in `keys/secrets`.
    """
    chain_key: SecretStr | None = None
    """The persister's private key, for
    [heads](docs/guides/export-verify-and-delete.md#check-that-a-log-is-unchanged). Default:
    generated, and stored in `keys/chain`.
    """
    automation_key: SecretStr | None = None
    """The automation service's key, which decrypts webhooks' secrets. Default: generated, and
    stored in `keys/automation`.
    """

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> Any:
        return (sources["init_settings"],)  # `load` merges the layers, to know each value's source.

    @field_validator(*p.ConversationSettings.model_fields, mode="before")
    @classmethod
    def _normalize(cls, value: object, info: ValidationInfo) -> object:
        assert info.field_name
        return normalize(value, cls.model_fields[info.field_name])

    @property
    def served_tenants(self) -> list[str]:
        return list(dict.fromkeys(self.tenants)) or [self.tenant]

    @property
    def shared(self) -> bool:
        """Whether tenants must be kept from each other."""
        return len(self.served_tenants) > 1

    @property
    def retention(self) -> timedelta | None:
        return timedelta(days=self.retention_days) if self.retention_days else None

    def for_tenant(self, tenant: str) -> "Settings":
        return self.model_copy(update={"tenant": tenant, "tenants": self.served_tenants})

    def roots_for_serve(self) -> list[Path]:
        return self._own_part(self.workspace_root)

    def roots_for_up(self) -> list[Path]:
        return self._own_part(self.workspace_root or [Path.cwd()])

    def _own_part(self, roots: list[Path]) -> list[Path]:
        return [root / self.tenant for root in roots] if self.shared else roots

    def allowed_endpoints(self) -> list[str] | None:
        """Return the endpoints allowed besides the configured model's. None allows any."""
        unbounded = "*" in self.model_endpoints or not (self.model_endpoints or self.shared)
        return None if unbounded else self.model_endpoints

    def allowed_images(self) -> list[str]:
        own_images = [self.image or p.DEFAULT_IMAGE] if self.sandbox == "docker" else []
        return list(dict.fromkeys(own_images + self.allow_images))

    def conversation_settings(self) -> dict[str, Any]:
        """Return the settings that a conversation copies, by the names that it has for them."""
        return self.model_dump(include=FROZEN) | {"driver": self.model_driver}

    def for_conversation(self, **given: Any) -> ConversationCreatedPayload:
        """Build a new conversation's settings from the given fields, and these for the rest."""
        other_model = given.get("model", self.model) != self.model
        ours = {
            k: v
            for k, v in self.conversation_settings().items()
            if not (other_model and k in PER_MODEL_SETTINGS)
        }
        sandbox = given.get("sandbox", "docker" if given.get("image") else self.sandbox)
        image = (self.image or p.DEFAULT_IMAGE) if sandbox == "docker" else None
        if given.get("image") and not image:
            raise InvalidInputError(f"An image needs the docker sandbox, not {sandbox}.")
        ours |= {"sandbox": sandbox, "image": image}
        return ConversationCreatedPayload(**(ours | given))
