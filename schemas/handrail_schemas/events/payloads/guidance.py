"""The payloads of project instructions and configuration: skills, agent types, servers, hooks."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.events.payloads.base import EventPayload
from handrail_schemas.events.payloads.kinds import event_kind

HookEvent = Literal[
    "PreToolUse",
    "PostToolUse",
    "UserPromptSubmit",
    "SessionStart",
    "SessionEnd",
    "Stop",
    "SubagentStop",
]


class InstructionFileOrSkill(EventPayload):
    """An instruction file or a skill. Its fields say when the model is shown it."""

    name: str
    source: str
    """The file: relative to the workspace, or absolute."""
    text: str
    description: str = ""
    always: bool = False
    """Whether the text is part of the system prompt."""
    listed: bool = False
    """Whether the model is told the guide's name and description, and can load it."""
    triggers: list[str] = Field(default_factory=list)
    """The guide is loaded when a message contains one of these words."""
    paths: list[str] = Field(default_factory=list)
    """The guide is loaded when a call names a file that matches one of these patterns."""
    command: bool = False
    """Whether a message that starts with /name invokes the guide, with the rest as arguments."""


class SubagentDefinition(EventPayload):
    """A kind of sub-agent."""

    name: str
    description: str = ""
    prompt: str = ""
    source: str = ""
    """The file that defines the type. Empty for a built-in type."""
    model: str | None = None
    """A profile, or a model of the conversation's own provider. Any other value is ignored."""
    tools: list[str] | None = None
    """The tools that the sub-agent may use. Null means all of its parent's tools."""
    read_only: bool = False


class McpServerDefinition(EventPayload):
    """An MCP server, given as a command or a URL. `${NAME}` in its fields is stored unexpanded."""

    name: str
    source: str
    """The file that defines the server."""
    own: bool = False
    """Whether that file is the user's own, and not a repository's."""
    command: str = ""
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] = limits.MCP_CALL_SECONDS
    """The time limit for one call, in seconds."""
    startup_timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] | None = None
    """If this is set, the server's start is awaited for this long even while the server is idle."""
    include_tools: list[str] | None = None
    """Names or `*` patterns of the only tools to offer. Null for all."""
    exclude_tools: list[str] = Field(default_factory=list)
    """Names or patterns of tools that are not offered, even if they are included."""


class HookCommandDefinition(EventPayload):
    """A command that a repository or a plugin asks to have run at some moment."""

    event: HookEvent | Literal["setup", "pre-commit"]
    command: str
    """For `setup` and `pre-commit`, the whole script."""
    source: str
    """The file that defines the hook."""
    seconds: float
    names: dict[str, str] = Field(default_factory=dict)
    """The built-in tools or other occasions that the hook is for, with the hook's name for each."""
    matcher: Annotated[str, Field(max_length=900)] = ""
    """A regular expression, for the names of any other tools."""
    advisory: bool = False
    """Whether the hook is unable to block."""
    plugin_root: str = ""
    """The plugin's folder. Empty for a repository's hook."""
    files: dict[str, str] = Field(default_factory=dict)
    """For a guarding hook, the workspace's scripts that it runs, with their digests."""


@event_kind("guidance", actors=("runtime",), wakes=("agent",))
class ProjectInstructionsPayload(EventPayload):
    """The project instructions and configuration, as they were before the first model request."""

    guides: list[InstructionFileOrSkill] = Field(default_factory=list)
    agents: list[SubagentDefinition] = Field(default_factory=list)
    servers: list[McpServerDefinition] = Field(default_factory=list)
    hooks: list[HookCommandDefinition] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """Each warning names a file that was not fully loaded, with the line and the cause."""
