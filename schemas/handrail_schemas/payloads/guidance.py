"""What a project and its user have written for agents: instructions, skills and agent types."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.payloads.base import Payload

HookEvent = Literal[
    "PreToolUse",
    "PostToolUse",
    "UserPromptSubmit",
    "SessionStart",
    "SessionEnd",
    "Stop",
    "SubagentStop",
]


class Guide(Payload):
    """An instruction file or a skill. It may come into play in several ways."""

    name: str
    source: str
    """The file: relative to the workspace, or absolute."""
    text: str
    description: str = ""
    always: bool = False
    """It is part of the system prompt."""
    listed: bool = False
    """The model is told its name and description, and can load it."""
    triggers: list[str] = Field(default_factory=list)
    """It is loaded when a message holds one of these words."""
    paths: list[str] = Field(default_factory=list)
    """It is loaded when a call names a file that matches one of these patterns."""
    command: bool = False
    """It is told each time that a message starts with /name, with the rest as its arguments."""


class AgentType(Payload):
    """A kind of sub-agent."""

    name: str
    description: str = ""
    prompt: str = ""
    source: str = ""
    """The file. Empty for one that is built in."""
    model: str | None = None
    """A profile, or a model of the conversation's own provider. Any other is passed over."""
    tools: list[str] | None = None
    """Null for all that its parent has."""
    read_only: bool = False


class Server(Payload):
    """An MCP server: a command, or else a URL. `${NAME}` stands in its texts as it was written."""

    name: str
    source: str
    """The file."""
    own: bool = False
    """The file is the user's own, and not a repository's."""
    command: str = ""
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] = limits.MCP_CALL_SECONDS
    """In seconds, for one call."""
    startup_timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] | None = None
    """With this it is waited for even while it does nothing."""
    include_tools: list[str] | None = None
    """Names or `*` patterns of the only tools to offer. Null for all."""
    exclude_tools: list[str] = Field(default_factory=list)
    """Names or patterns of tools that are not offered, even if they are included."""


class Hook(Payload):
    """What a repository or a plugin asks to have run at some moment."""

    event: HookEvent | Literal["setup", "pre-commit"]
    command: str
    """For `setup` and `pre-commit`, the whole script."""
    source: str
    """The file."""
    seconds: float
    names: dict[str, str] = Field(default_factory=dict)
    """The built-in tools or other occasions that it is for, each with its own name for that."""
    matcher: Annotated[str, Field(max_length=900)] = ""
    """A regular expression, for the names of any other tools."""
    advisory: bool = False
    """It cannot block."""
    plugin_root: str = ""
    """Empty for one of the repository's own."""
    files: dict[str, str] = Field(default_factory=dict)
    """For a guard, the workspace's scripts that it runs, with their digests."""


class Guidance(Payload):
    """The guides and agent types, as they were before the first model request."""

    guides: list[Guide] = Field(default_factory=list)
    agents: list[AgentType] = Field(default_factory=list)
    servers: list[Server] = Field(default_factory=list)
    hooks: list[Hook] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """Each names a file that was not loaded, or not whole, with the line and the cause."""
