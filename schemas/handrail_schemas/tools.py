"""The tools as the model sees them. Docstrings here are written for the model."""

from inspect import cleandoc
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from handrail_schemas import limits
from handrail_schemas.errors import Invalid, explain
from handrail_schemas.payloads import Call
from handrail_schemas.values import canonical, digest


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


Word = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_without_nul)]


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    name: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in arguments.items() if value is not None}


class Terminal(Tool):
    """Run a bash command in a shell that keeps its folder and variables between calls.

    A command that asks for input, is silent for {QUIET_SECONDS} seconds, or runs for
    {WAIT_SECONDS}, comes back as still running. Then use is_input to answer it, to send C-c, or,
    with an empty command, to wait for more. Start servers in the background with `&`.
    Output over {OUTPUT_CHARS} characters is cut in the middle and saved to a file.
    """

    name = "terminal"

    command: Annotated[str, Field(max_length=limits.COMMAND_CHARS), AfterValidator(_without_nul)]
    """The command, or with is_input a line to type. C-c, C-d and C-z press those keys, and a
    second C-c in a row kills the command."""
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] | None = None
    """Wait up to this many seconds, even in silence, then kill the command and its children.
    With is_input it only bounds the wait."""
    is_input: bool = False
    """Send the text to the command that is still running."""


class FileEditor(Tool):
    """View, create and edit text files. Edits keep the file's encoding and line endings.

    view: show a file with line numbers, or list a folder two levels deep.
    create: write file_text to path, replacing any file there.
    str_replace: replace old_str, which must occur exactly once, with new_str.
    insert: add new_str after line insert_line.
    undo_edit: take back the last change that this tool made to path.
    """

    name = "file_editor"

    command: Literal["view", "create", "str_replace", "insert", "undo_edit"]
    path: Word
    """Absolute, or relative to the workspace."""
    file_text: str | None = None
    old_str: str | None = None
    """The exact text, with its indentation and without line numbers."""
    new_str: str | None = None
    """Empty to delete old_str."""
    insert_line: int | None = None
    """0 inserts at the top."""
    view_range: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    """First and last line, counted from 1. A last line of -1 means the end."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {
            "create": ["file_text"],
            "str_replace": ["old_str", "new_str"],
            "insert": ["insert_line", "new_str"],
        }
        if missing := [name for name in needs.get(self.command, []) if getattr(self, name) is None]:
            raise ValueError(f"{self.command} needs {' and '.join(missing)}")
        return self


class Grep(Tool):
    """Search the contents of files. Gives up to {SEARCH_RESULTS} lines as path:line:text.

    Leaves out binary files, and version control, dependency and cache folders.
    """

    name = "grep"

    pattern: Word
    """A regular expression in Perl's syntax."""
    path: Word = "."
    """A file or folder. The workspace by default."""
    include: Word | None = None
    """Only files whose name matches, such as *.py or *.{ts,tsx}."""


class Glob(Tool):
    """Find files by name. Gives up to {SEARCH_RESULTS} paths.

    Leaves out version control, dependency and cache folders.
    """

    name = "glob"

    pattern: Word
    """Such as src/**/*.py. A pattern without a slash matches at any depth."""
    path: Word = "."
    """The folder to start from. The workspace by default."""


class Finish(Tool):
    """End your work on the task. Call this alone, after you have seen your last results."""

    name = "finish"

    message: str
    """For the user: what you changed, how you checked it, and anything left undone."""


TOOLS: dict[str, type[Tool]] = {
    tool.name: tool for tool in (Terminal, FileEditor, Grep, Glob, Finish)
}


def parse(call: Call) -> Tool:
    """The call as its tool, or an error that tells the model how to mend it."""
    if call.tool not in TOOLS:
        raise Invalid(f"there is no tool {call.tool[:64]!r}. The tools are {', '.join(TOOLS)}.")
    if isinstance(call.arguments, str):
        raise Invalid(f"the arguments of {call.tool} must be one complete JSON object.")
    try:
        return TOOLS[call.tool].model_validate(call.arguments)
    except ValidationError as error:
        raise Invalid(f"bad arguments for {call.tool}: {explain(error)}.") from None


def ignored_arguments(call: Call) -> list[str]:
    """Those that the tool does not have, but for the remarks that some models add by habit."""
    known = {*TOOLS[call.tool].model_fields, "security_risk", "summary", "description"}
    return [name[:40] for name in call.arguments if name not in known][:10]


def call_digest(call: Call) -> str:
    return digest(canonical([call.tool, call.arguments]))


_OWN_LABEL = {
    "type": "string",
    "enum": ["LOW", "MEDIUM", "HIGH"],
    "description": "Optional. HIGH if this destroys work, reaches credentials, publishes, or "
    "changes an outside system, in a way that its text may not show. The user is then asked.",
}


def specs() -> list[dict[str, Any]]:
    """The tools in the Chat Completions format, in the plain JSON Schema that all models take."""
    return [{"type": "function", "function": _spec(tool)} for tool in TOOLS.values()]


def _spec(tool: type[Tool]) -> dict[str, Any]:
    schema = tool.model_json_schema()
    properties = {}
    for name, field in schema["properties"].items():
        merged = field | field.get("anyOf", [{}])[0]
        kept = ("type", "enum", "items", "description")
        properties[name] = {key: merged[key] for key in kept if key in merged}
    if tool in (Terminal, FileEditor):
        properties["security_risk"] = _OWN_LABEL
    return {
        "name": tool.name,
        "description": cleandoc(tool.__doc__ or "").format_map(vars(limits)),
        "parameters": {"type": "object", "properties": properties, "required": schema["required"]},
    }
