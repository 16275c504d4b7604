"""How a tool is declared. The services derive their tables of tools from these declarations.

A tool's docstring and fields are what the model is sent. Its class variables tell the rest of
Handrail how to judge, repair and display its calls.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import Risk


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


Word = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(without_nul)]


class UnrunnableToolCallError(Exception):
    """A sound call that cannot be carried out. The message is for the model."""


class FixedToolRisk(NamedTuple):
    """The risk of every call of a tool, with the rule and the reason that its verdict gives."""

    risk: Risk
    rule: str
    reason: str


class ToolCallDisplayOptions(NamedTuple):
    """How a terminal or an editor shows a tool's calls."""

    arguments: tuple[str, ...] = ()
    """The arguments whose values are shown, the main one first. By default all are, as JSON."""
    label: str = ""
    """What is shown before the values. By default, this is the tool's name."""
    category: Literal["execute", "edit", "search", "fetch", "think", "other"] = "other"
    """The kind of tool in the Agent Client Protocol, by which an editor chooses an icon."""
    shows_output: bool = True
    """Whether the output of a successful call is worth showing to a person."""


Synonyms = Mapping[str, tuple[str, ...]]


class Tool(LazyPydanticModel):
    """The arguments of one call. A subclass declares a tool."""

    model_config = ConfigDict(frozen=True)

    name: ClassVar[str]
    sandboxed: ClassVar[bool] = True
    """Whether an executor runs the call in the sandbox. Otherwise the worker answers it."""
    display: ClassVar[ToolCallDisplayOptions] = ToolCallDisplayOptions()

    # What the model is offered.
    in_compact_prompt: ClassVar[bool] = False
    """Whether the compact prompt, which has only the essential tools, offers this one."""
    takes_risk_label: ClassVar[bool] = False
    """Whether the model is offered the extra argument `security_risk`."""

    # Security.
    fixed_risk: ClassVar[FixedToolRisk | None] = None
    """Without this, a call's risk is UNKNOWN unless it only accesses files or has an analyzer."""
    runs_code: ClassVar[bool] = True
    """Whether a sandboxed call can run code, so that only a sandbox can keep it from writing."""
    has_commands: ClassVar[bool] = False
    """Whether the analyzer finds commands in a call, which a policy's `command` can match."""
    has_paths: ClassVar[bool] = False
    """Whether the analyzer finds paths in a call, which a policy's `path` can match."""
    incidental_arguments: ClassVar[tuple[str, ...]] = ()
    """The arguments that may differ from those of a call with a standing approval."""

    # The names that models and other agents use.
    aliases: ClassVar[tuple[str, ...]] = ()
    """Other agents' names for this very tool. A model's call by such a name is repaired."""
    agent_type_aliases: ClassVar[tuple[str, ...]] = ()
    """Further names that select this tool in the file of a sub-agent's type."""
    hook_names: ClassVar[Synonyms] = {}
    """Claude Code's names in hook matchers, by `TOOL` or, for the editor, by `TOOL.COMMAND`."""
    argument_synonyms: ClassVar[Synonyms] = {}
    """What models write instead of an argument's name, at any depth. Repair applies these to every
    tool with an argument of that name, including those that are not built in.
    """
    value_synonyms: ClassVar[Synonyms] = {}
    """What models write instead of a value of an enumeration. These also apply to every tool."""

    def only_reads(self) -> bool:
        """Whether this call is known to do nothing but read files."""
        return False

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments  # pydantic refuses it
        return {key: value for key, value in arguments.items() if value is not None}


class BaseFileAccessTool(Tool):
    """A tool that does nothing but read and write paths that its arguments name.

    Those paths decide a call's risk, and a policy rule with only a `path` can allow the call.
    """

    runs_code = False
    has_paths = True

    def read_paths(self) -> list[str]:
        raise NotImplementedError

    def written_paths(self) -> list[str]:
        raise NotImplementedError

    def only_reads(self) -> bool:
        return not self.written_paths()


_ToolClass = TypeVar("_ToolClass", bound=type[Tool])

BUILT_IN_BY_POSITION: dict[int, type[Tool]] = {}


def built_in(*, position: int) -> Callable[[_ToolClass], _ToolClass]:
    """Offer the decorated tool to models, which are sent the tools in the order of `position`."""

    def declare(tool: _ToolClass) -> _ToolClass:
        for taken, other in BUILT_IN_BY_POSITION.items():
            if taken == position or other.name == tool.name:
                raise TypeError(f"{tool.__name__} has the position or name of {other.__name__}.")
        BUILT_IN_BY_POSITION[position] = tool
        return tool

    return declare
