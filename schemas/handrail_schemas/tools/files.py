"""The shell, and the tools for files."""

# The base class declares the mappings below as read-only class variables.
# ruff: noqa: RUF012

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from handrail_schemas import limits
from handrail_schemas.tools.base import (
    BaseFileAccessTool,
    Tool,
    ToolCallDisplayOptions,
    Word,
    built_in,
    without_nul,
)


@built_in(position=10)
class TerminalTool(Tool):
    """Run a bash command in a shell that keeps its folder and variables between calls.

    A command that asks for input, is silent for {QUIET_SECONDS} seconds, or runs for
    {WAIT_SECONDS}, comes back as still running. Then use is_input to answer it, to send C-c, or,
    with an empty command, to wait for more. Start servers in the background with `&`.
    Output over {OUTPUT_CHARS} characters is cut in the middle and saved to a file.
    """

    name = "terminal"
    display = ToolCallDisplayOptions(category="execute")
    in_compact_prompt = True
    takes_risk_label = True
    has_commands = True
    has_paths = True
    incidental_arguments = ("timeout",)
    aliases = (
        "bash",
        "execute_bash",
        "shell",
        "sh",
        "run_command",
        "run_shell_command",
        "execute_command",
    )
    agent_type_aliases = ("bashoutput", "killshell", "killbash")
    hook_names = {"terminal": ("Bash",)}
    argument_synonyms = {"command": ("cmd",)}

    command: Annotated[str, Field(max_length=limits.COMMAND_CHARS), AfterValidator(without_nul)]
    """The command, or with is_input a line to type. C-c, C-d and C-z press those keys, and a
    second C-c in a row kills the command."""
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] | None = None
    """Wait up to this many seconds, even in silence, then kill the command and its children.
    With is_input it only bounds the wait."""
    is_input: bool = False
    """Send the text to the command that is still running."""


@built_in(position=20)
class FileEditorTool(BaseFileAccessTool):
    """View, create and edit text files. Edits keep the file's encoding and line endings.

    view: show a file with line numbers, or an image, or list a folder two levels deep.
    create: write file_text to path. To replace a file, view all of it first.
    str_replace: replace old_str, which must occur exactly once, with new_str.
    insert: add new_str after line insert_line.
    undo_edit: take back the last change that this tool made to path.
    """

    name = "file_editor"
    display = ToolCallDisplayOptions(category="edit")
    in_compact_prompt = True
    takes_risk_label = True
    incidental_arguments = ("file_text", "old_str", "new_str", "insert_line", "view_range")
    aliases = ("str_replace_editor", "str_replace_based_edit_tool", "text_editor", "editor")
    agent_type_aliases = ("edit", "multiedit", "write", "write_file", "notebookedit")
    hook_names = {
        "file_editor.view": ("Read",),
        "file_editor.create": ("Write",),
        "file_editor.str_replace": ("Edit", "MultiEdit"),
        "file_editor.insert": ("Edit", "MultiEdit"),
        "file_editor.undo_edit": ("Edit", "MultiEdit"),
    }
    argument_synonyms = {
        "path": ("file_path", "filename", "file", "dir_path", "directory"),
        "file_text": ("content", "contents", "file_content", "text"),
        "old_str": ("old_string", "old_text"),
        "new_str": ("new_string", "new_text", "insert_text"),
    }
    value_synonyms = {
        "view": ("read", "read_file", "view_file"),
        "create": ("write", "write_file", "create_file"),
        "str_replace": ("replace",),
    }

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
    encoding: Annotated[str, Field(pattern=r"^[\w.-]{1,40}$")] | None = None
    """Only for a file that is not UTF-8, such as cp1252, gbk or shift_jis."""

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

    def read_paths(self) -> list[str]:
        return [self.path] if self.command == "view" else []

    def written_paths(self) -> list[str]:
        return [] if self.command == "view" else [self.path]


@built_in(position=30)
class GrepTool(BaseFileAccessTool):
    """Search the contents of files. Gives up to {SEARCH_RESULTS} lines as path:line:text.

    Leaves out binary files, and version control, dependency and cache folders.
    """

    name = "grep"
    display = ToolCallDisplayOptions(("pattern", "path", "include"), category="search")
    hook_names = {"grep": ("Grep",)}
    argument_synonyms = {"pattern": ("regex",)}

    pattern: Word
    """A regular expression in Perl's syntax."""
    path: Word = "."
    """A file or folder. The workspace by default."""
    include: Word | None = None
    """Only files whose name matches, such as *.py or *.{ts,tsx}."""

    def read_paths(self) -> list[str]:
        return [self.path, f"{self.path}/{self.include}"] if self.include else [self.path]

    def written_paths(self) -> list[str]:
        return []


@built_in(position=40)
class GlobTool(BaseFileAccessTool):
    """Find files by name. Gives up to {SEARCH_RESULTS} paths.

    Leaves out version control, dependency and cache folders.
    """

    name = "glob"
    display = ToolCallDisplayOptions(("pattern", "path"), category="search")
    agent_type_aliases = ("ls",)
    hook_names = {"glob": ("Glob", "LS")}

    pattern: Word
    """Such as src/**/*.py. A pattern without a slash matches at any depth."""
    path: Word = "."
    """The folder to start from. The workspace by default."""

    def read_paths(self) -> list[str]:
        return [self.path]

    def written_paths(self) -> list[str]:
        return []
