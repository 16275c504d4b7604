"""The settings that an API client or an automation may request for a new conversation."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from handrail_schemas.events.payloads import (
    Amount,
    BaseUrl,
    Branch,
    CheckCommand,
    Confirm,
    Digest,
    DriverName,
    Effort,
    Fallbacks,
    Hosts,
    ImageName,
    Mode,
    ModelName,
    Name,
    Network,
    Plugins,
    RepoUrl,
    SandboxName,
    SecretName,
    Steps,
    TokenCount,
    ToolCalls,
    ToolNames,
    Window,
)
from handrail_schemas.limits import SECRETS


class Setup(BaseModel):
    """The settings for a new conversation. Omitted ones take the installation's defaults."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    workspace: Annotated[str, Field(pattern="^/", max_length=4096)] | None = None
    """A folder on the runtime's host, under HANDRAIL_WORKSPACE_ROOT. Without it or `upload`, the
    agent gets an empty one."""
    upload: Digest | None = None
    """A snapshot to work on a copy of. `workspace` is then only where the agent sees it."""
    repo: RepoUrl | None = None
    """A git repository to clone, instead of `workspace` or `upload`. Its token is the secret
    REPO_TOKEN.
    """
    branch: Branch | None = None
    hooks: bool | None = None
    plugins: Plugins | None = None
    """Plugins in addition to the gateway's own. Store each as a blob first."""
    checkpoints: bool | None = None
    agent: Name | None = None
    """An external agent that the runtime offers, to use instead of Handrail's own."""
    model: ModelName | None = None
    base_url: BaseUrl | None = None
    driver: DriverName | None = None
    tool_calls: ToolCalls | None = None
    context_window: Window | None = None
    max_output_tokens: TokenCount | None = None
    reasoning_effort: Effort | None = None
    fallbacks: Fallbacks | None = None
    sandbox: SandboxName | None = None
    image: ImageName | None = None
    """Implies the `docker` sandbox. The runtime's operator must have allowed it."""
    confirm: Confirm | None = None
    mode: Mode | None = None
    network: Network | None = None
    allow_hosts: Hosts | None = None
    saved_secrets: Annotated[list[SecretName], Field(max_length=SECRETS)] = Field(
        default_factory=list
    )
    """The names of the tenant's saved secrets that the conversation gets."""
    unattended: bool | None = None
    max_steps: Steps | None = None
    max_cost: Amount | None = None
    max_tokens: TokenCount | None = None
    max_seconds: Amount | None = None
    check: CheckCommand | None = None
    stuck_detection: bool | None = None
    guidance: bool | None = None
    tools: ToolNames | None = None
