"""A conversation's settings: frozen by `created`, and changed only by a later event."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.payloads.base import Digest, Name, Payload
from handrail_schemas.payloads.control import Heritage
from handrail_schemas.payloads.guidance import AgentType
from handrail_schemas.payloads.registered import ToolSpecs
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
    """A bare name, such as gpt-6-luna, is a provider of its own, as its owner is unknown."""
    return str(model or "").partition("/")[0]


class Adjustable(Payload):
    model: str | None = None
    """A LiteLLM model name, or a profile of the agent service. Null leaves the choice to that."""
    base_url: BaseUrl | None = None
    driver: DriverName | None = None
    tool_calls: ToolCalls | None = None
    """With `text`, the tools are described in the prompt and calls are read from the reply."""
    context_window: Window | None = None
    max_output_tokens: TokenCount | None = None
    reasoning_effort: Effort | None = None
    fallbacks: Fallbacks = Field(default_factory=list)
    """The models to ask, in order, when this one fails."""
    confirm: Confirm = "risky"
    mode: Mode = "build"
    """In `plan` the workspace is read-only."""
    network: Network = "off"
    """What becomes of a connection to a host that is not in `allow_hosts`."""
    allow_hosts: Hosts = Field(default_factory=list)
    unattended: bool = False
    """Nobody is there to approve, so what would be asked is denied."""
    max_steps: Steps = limits.MAX_STEPS
    """Model replies since the user last spoke or resumed. Like each budget, with sub-agents'."""
    max_cost: Amount | None = None
    """In US dollars."""
    max_tokens: TokenCount | None = None
    max_seconds: Amount | None = None
    """Of work. Waiting for a person does not count."""
    check: CheckCommand | None = None
    """A shell command that must succeed before the agent may finish."""
    stuck_detection: bool = True


class SettingsChange(Adjustable):
    """Changes the settings that it names, and leaves the rest."""


class Place(Payload):
    """A folder that an ancestor works in."""

    conversation: Name
    copy_id: Name | None = None
    folder_id: str = ""
    host: Name | None = None


class Lineage(Payload):
    """Where a sub-agent's conversation comes from."""

    ancestors: Annotated[list[Name], Field(min_length=1, max_length=limits.DELEGATION_DEPTH)]
    """From the root down to the parent."""
    action_id: Name
    """The parent's `delegate` call."""
    agent: AgentType
    shares: Place | None = None
    """Where it works for as long as it can reach that. Otherwise it has a copy."""


class Plugin(Payload):
    name: Name
    archive: Digest
    """A blob with its files, as a tar archive that may be compressed."""


Plugins = Annotated[list[Plugin], Field(max_length=limits.PLUGINS)]


class Created(Adjustable):
    """Opens a conversation and freezes its settings."""

    workspace: str
    """An absolute path: on the runtime's host, or with `upload` only inside the sandbox."""
    upload: Digest | None = None
    """A snapshot of the files to start from. The agent then works on a copy."""
    repo: RepoUrl | None = None
    """A git repository to clone first. It needs an `upload`, most often an empty one."""
    branch: Branch | None = None
    """Or a tag. Null for the repository's default."""
    checkpoints: bool = True
    """Record the files after each action that changes them. Always so with `upload`."""
    sandbox: SandboxName = "bwrap"
    image: ImageName | None = None
    """Of a `docker` sandbox."""
    agent: Name | None = None
    """An outside agent of the runtime's, which takes the place of Handrail's own."""
    guidance: bool = False
    """Read instruction files, skills and agent types first. Handrail's own clients ask for it."""
    hooks: bool = False
    """Run the set-up script and the hooks, of the repository and of plugins. Likewise."""
    plugins: Plugins = Field(default_factory=list)
    tools: ToolNames | None = None
    """Those that the agent may use, beside `finish`. Null for all."""
    registered: ToolSpecs = Field(default_factory=list)
    """The user's functions. A sub-agent is also given its parent's MCP tools here."""
    lineage: Lineage | None = None
    """Given by a parent, and by nobody else."""
    heritage: Heritage | None = None
    """Of a fork, or an import."""
    pool: Name = SHARED_POOL
    """The workers that serve this conversation."""
    rules: Annotated[int, Field(ge=1)] = 1
    """The version of the fold's rules."""
    version: str | None = None
    """The release of Handrail that created it."""
