"""A conversation's settings: frozen by `created`, and changed only by a later event."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads.base import Digest, EventPayload, Name
from handrail_schemas.events.payloads.control import InheritedForkHistory
from handrail_schemas.events.payloads.guidance import SubagentDefinition
from handrail_schemas.events.payloads.kinds import event_kind
from handrail_schemas.events.payloads.registered import ToolSpecs
from handrail_schemas.events.payloads.setting_markers import (
    BudgetOrPerModelSettingMarker,
    SettingFlag,
)
from handrail_schemas.published_names import published_as
from handrail_schemas.subjects import SHARED_POOL

RULES = 2
"""The newest version of the fold's rules. A conversation keeps the one it was created with."""

DEFAULT_WORKSPACE = "/workspace"
DEFAULT_IMAGE = "python:3.13"

Steps = Annotated[int, Field(ge=1, le=1_000_000)]
BaseUrl = Annotated[str, Field(pattern=r"^https?://[^\s/?#@]+(/\S*)?$", max_length=900)]
Confirm = Literal["never", "risky", "always"]
DriverName = Literal["litellm", "direct"]
SandboxName = Literal["bwrap", "docker", "local"]
ImageName = Annotated[
    str,
    Field(
        pattern=r"^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?([a-z0-9][a-z0-9._-]*/)*[a-z0-9][a-z0-9._-]*"
        r"(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?(@sha256:[0-9a-f]{64})?$",
        max_length=512,
    ),
]
Mode = Literal["build", "plan"]
Network = Literal["off", "ask", "on"]
Host = Annotated[
    str,
    Field(
        pattern=r"^(\*|(\*\.)?[A-Za-z0-9_.-]+|\[[0-9a-fA-F:.]+\])(:(\*|[0-9]{1,5}))?$",
        max_length=260,
    ),
]
HOST_ADVICE = "write a host like example.com, *.example.com or example.com:8080"
Hosts = Annotated[list[Host], Field(max_length=limits.ALLOWED_HOSTS)]
ModelName = Annotated[str, Field(min_length=1, max_length=512)]
Fallbacks = Annotated[list[ModelName], Field(max_length=limits.FALLBACKS)]
ToolCalls = Literal["native", "text"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Window = Annotated[int, Field(ge=limits.SMALLEST_WINDOW, le=10**9)]
TokenCount = Annotated[int, Field(ge=1, le=10**15)]
Amount = Annotated[float, Field(gt=0, le=10**9)]
CheckCommand = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=900)]
ToolNames = Annotated[list[Name], Field(max_length=256)]
_ORIGIN = r"https?://([A-Za-z0-9_.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?"
RepoUrl = Annotated[str, Field(pattern=rf"^{_ORIGIN}/[^\s?#\x00]+$", max_length=900)]
Branch = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$", max_length=255)]


def provider_of(model: object) -> str:
    """Return the provider prefix. A bare name, such as gpt-6-luna, counts as its own provider."""
    return str(model or "").partition("/")[0]


class ConversationSettings(LazyPydanticModel):
    """The one declaration of each conversation setting.

    The payloads and the client's `Settings` inherit these fields, and `NewConversationSettings`
    makes them optional. `scripts/generate` writes the CLI's flags, the SDK's arguments and the
    reference tables from them.
    """

    # Section: The model
    base_url: Annotated[
        BaseUrl | None,
        SettingFlag("The model's endpoint.", "URL"),
        BudgetOrPerModelSettingMarker.PER_MODEL,
    ] = None
    """The model's endpoint, if it is not the provider's own."""
    tool_calls: Annotated[
        ToolCalls | None,
        SettingFlag("Use text for a model without tool calls."),
        BudgetOrPerModelSettingMarker.PER_MODEL,
    ] = None
    """Calls are `native` unless this is `text`, which suits a model without tool calls. The tools
    are then described in the prompt, and calls are read from the reply.
    """
    context_window: Annotated[
        Window | None,
        SettingFlag("The model's context window.", "TOKENS"),
        BudgetOrPerModelSettingMarker.PER_MODEL,
    ] = None
    """The most tokens in a request and its reply together. If unset, it comes from LiteLLM's
    catalogue.
    """
    max_output_tokens: Annotated[
        TokenCount | None,
        SettingFlag("The most tokens in one reply.", "TOKENS"),
        BudgetOrPerModelSettingMarker.PER_MODEL,
    ] = None
    """The most tokens in one reply. If unset, it comes from LiteLLM's catalogue."""
    reasoning_effort: Annotated[
        Effort | None,
        SettingFlag("How hard the model thinks.", "low|medium|high"),
        BudgetOrPerModelSettingMarker.PER_MODEL,
    ] = None
    """`none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`. If unset, the provider
    chooses.
    """
    fallbacks: Annotated[
        Fallbacks, SettingFlag("A model to ask when the main one fails.", "MODEL", "--fallback")
    ] = Field(default_factory=list)
    """The models to ask, in order, when the main model fails."""

    # Section: Sandbox and policy
    confirm: Annotated[Confirm, SettingFlag("When to ask first. risky by default.")] = "risky"
    """Which actions need approval: `never`, `risky` or `always`."""
    mode: Annotated[Mode, SettingFlag("In plan mode the workspace is read-only.")] = "build"
    """In `plan` the workspace is read-only."""
    network: Annotated[Network, SettingFlag("For hosts that are not allowed. off by default.")] = (
        "off"
    )
    """What happens to a connection to a host that is not allowed: `off`, `ask` or `on`."""
    allow_hosts: Annotated[
        Hosts, SettingFlag("A host that may be reached.", "HOST", "--allow-host")
    ] = Field(default_factory=list)
    """The hosts that the sandbox may reach."""

    # Section: The agent
    max_steps: Annotated[Steps, SettingFlag("Model replies before the agent must stop.")] = (
        limits.MAX_STEPS
    )
    """The limit on model replies since the user last spoke or resumed. Like every budget, it
    includes sub-agents.
    """
    max_cost: Annotated[
        Amount | None,
        SettingFlag("A budget. 0 is none.", "USD"),
        BudgetOrPerModelSettingMarker.BUDGET,
    ] = None
    """A budget in US dollars."""
    max_tokens: Annotated[
        TokenCount | None,
        SettingFlag("A budget for input and output together.", "TOKENS"),
        BudgetOrPerModelSettingMarker.BUDGET,
    ] = None
    """A budget in tokens, input and output together."""
    max_seconds: Annotated[
        Amount | None,
        SettingFlag("A budget of working time.", "SECONDS"),
        BudgetOrPerModelSettingMarker.BUDGET,
    ] = None
    """A budget in seconds of working time. Waiting for a person does not count."""
    check: Annotated[
        CheckCommand | None, SettingFlag("Must succeed before the agent may finish.", "COMMAND")
    ] = None
    """A shell command that must succeed before the agent may finish."""
    stuck_detection: bool = True
    """Whether to stop an agent that keeps repeating itself."""


@published_as("Adjustable")
class ChangeableConversationSettings(ConversationSettings, EventPayload):
    """The settings that can be changed after a conversation is created."""

    model: Annotated[
        str | None, SettingFlag("A profile, or a LiteLLM name such as openai/gpt-6-luna.")
    ] = None
    """A LiteLLM model name, or a profile of the agent service. With null, that service chooses."""
    driver: DriverName | None = None
    unattended: bool = False
    """Whether nobody is there to approve, so that an action that needs approval is denied."""


@event_kind("settings", actors=("user", "parent"), postable=True)
class SettingsChange(ChangeableConversationSettings):
    """Changes the settings that it names, and leaves the rest."""


class SubagentSharedWorkspaceLocation(EventPayload):
    """A folder that an ancestor works in."""

    conversation: Name
    copy_id: Name | None = None
    folder_id: str = ""
    host: Name | None = None


class SubagentAncestry(EventPayload):
    """Where a sub-agent's conversation comes from."""

    ancestors: Annotated[list[Name], Field(min_length=1, max_length=limits.DELEGATION_DEPTH)]
    """From the root down to the parent."""
    action_id: Name
    """The parent's `delegate` call."""
    agent: SubagentDefinition
    shares: SubagentSharedWorkspaceLocation | None = None
    """The ancestor's folder, which the sub-agent uses while it can reach it. Otherwise the
    sub-agent has a copy.
    """


@published_as("Plugin")
class PluginArchiveReference(EventPayload):
    """A plugin that a conversation is created with."""

    name: Name
    archive: Digest
    """A blob with the plugin's files, as a tar archive that may be compressed."""


Plugins = Annotated[list[PluginArchiveReference], Field(max_length=limits.PLUGINS)]


@event_kind(
    "created",
    actors=("user", "parent"),
    blobs={"upload": "snapshot", "archive": "plain", "history": "history"},
)
class ConversationCreatedPayload(ChangeableConversationSettings):
    """Opens a conversation and freezes its settings."""

    workspace: str
    """An absolute path: on the runtime's host, or with `upload` only inside the sandbox."""
    upload: Digest | None = None
    """A snapshot of the files to start from. The agent then works on a copy."""
    repo: RepoUrl | None = None
    """A git repository to clone first. It needs an `upload`, most often an empty one."""
    branch: Branch | None = None
    """The branch or tag to clone. Null for the repository's default."""
    checkpoints: bool = True
    """Record the files after each action that changes them. Always so with `upload`."""
    sandbox: SandboxName = "bwrap"
    image: ImageName | None = None
    """The image of a `docker` sandbox."""
    agent: Name | None = None
    """An external agent that the runtime offers, which replaces Handrail's own."""
    guidance: bool = False
    """Read instruction files, skills and agent types first. Handrail's own clients ask for it."""
    hooks: bool = False
    """Run the repository's and the plugins' set-up script and hooks. Handrail's own clients ask for
    this too.
    """
    plugins: Plugins = Field(default_factory=list)
    tools: ToolNames | None = None
    """The tools that the agent may use, besides `finish`. Null for all."""
    registered: ToolSpecs = Field(default_factory=list)
    """The user's functions. A sub-agent is also given its parent's MCP tools here."""
    lineage: SubagentAncestry | None = None
    """Only a parent conversation may set this."""
    heritage: InheritedForkHistory | None = None
    """The inherited history of a fork or an import."""
    pool: Name = SHARED_POOL
    """The workers that serve this conversation."""
    rules: Annotated[int, Field(ge=1)] = 1
    """The version of the fold's rules."""
    version: str | None = None
    """The release of Handrail that created it."""


PER_MODEL_SETTINGS = {
    name
    for name, field in ConversationCreatedPayload.model_fields.items()
    if BudgetOrPerModelSettingMarker.PER_MODEL in field.metadata
}
