"""The tools as the model sees them. Docstrings here are written for the model."""

import shlex
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from handrail_schemas import limits
from handrail_schemas.errors import Invalid, explain
from handrail_schemas.payloads import Call, Created, Name
from handrail_schemas.values import canonical, digest


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


Word = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_without_nul)]


class Impossible(Exception):
    """A sound call that cannot be carried out. The message is for the model."""


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    name: ClassVar[str]
    sandboxed: ClassVar[bool] = True
    """Otherwise it is answered from the log."""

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

    view: show a file with line numbers, or an image, or list a folder two levels deep.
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


class Think(Tool):
    """Reason in writing before a hard decision. It changes nothing and tells you nothing new."""

    name = "think"
    sandboxed = False

    thought: str


class PlanItem(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    title: Annotated[str, Field(min_length=1, max_length=500)]
    status: Literal["todo", "in_progress", "done"] = "todo"
    notes: Annotated[str, Field(max_length=2000)] = ""


class TaskTracker(Tool):
    """Keep a plan for a task of several parts. The user sees it, and it outlasts any summary.

    Give the whole list each time, and update it as you go. Leave the list out to see it.
    """

    name = "task_tracker"
    sandboxed = False

    command: Literal["view", "plan"] = "plan"
    task_list: Annotated[list[PlanItem], Field(max_length=limits.PLAN_ITEMS)] | None = None


class Skill(Tool):
    """Load one of the skills that you were told of. Do so before work that it describes."""

    name = "skill"
    sandboxed = False

    skill: Word
    """Its name."""


class Recall(Tool):
    """Look up earlier steps that were shortened or summarized, without running them again."""

    name = "recall"
    sandboxed = False

    step: Annotated[int, Field(ge=1)] | None = None
    """Show this step whole."""
    search: Word | None = None
    """Or find the steps and messages that hold this text."""
    offset: Annotated[int, Field(ge=0)] = 0
    """With step, the character to start at."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.step is None and self.search is None:
            raise ValueError("give step or search")
        return self


class Errand(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    task: Annotated[str, Field(min_length=1)]
    """All that it needs to know, and what to report. It sees nothing of this conversation."""
    agent: Word = "general"
    """Its type."""
    workspace: Literal["shared", "copy"] = "shared"
    """With copy, its changes stay apart and come back as a diff."""
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] = limits.CHILD_SECONDS
    """In seconds."""


class Delegate(Tool):
    """Have up to {CHILDREN} sub-agents work side by side, and wait for their reports.

    Use it for independent parts of a large task, or for a wide search whose details you do not
    need. They spend your budget. Give a copy to any that would edit the same files as another.
    """

    name = "delegate"
    sandboxed = False

    tasks: Annotated[list[Errand], Field(min_length=1, max_length=limits.CHILDREN)]


class TakeChanges(Tool):
    """Apply to your workspace the diff of a sub-agent that worked on a copy: all of it, or none."""

    name = "take_changes"

    conversation: Name
    """The sub-agent's id."""


class Finish(Tool):
    """End your work on the task. Call this alone, after you have seen your last results."""

    name = "finish"
    sandboxed = False

    message: str
    """For the user: what you changed, how you checked it, and anything left undone."""


TOOLS: dict[str, type[Tool]] = {
    tool.name: tool
    for tool in (
        Terminal,
        FileEditor,
        Grep,
        Glob,
        Think,
        TaskTracker,
        Skill,
        Recall,
        Delegate,
        TakeChanges,
        Finish,
    )
}

ALIASES = {
    other: name
    for name, others in {
        "terminal": "bash execute_bash shell sh run_command run_shell_command execute_command",
        "file_editor": "str_replace_editor str_replace_based_edit_tool text_editor editor",
        "task_tracker": "todowrite todo_write update_plan",
        "skill": "invoke_skill load_skill",
        "finish": "done submit final_answer attempt_completion",
    }.items()
    for other in others.split()
}
"""What other agents call the same tools."""


def permitted(settings: Created) -> list[str]:
    """The tools that a conversation may use."""
    names = [n for n in TOOLS if settings.tools is None or n in (*settings.tools, Finish.name)]
    depth = len(settings.lineage.ancestors) if settings.lineage else 0
    if depth < limits.DELEGATION_DEPTH and Delegate.name in names:
        return names
    return [name for name in names if name not in (Delegate.name, TakeChanges.name)]


def check_call(settings: Created, action_id: str) -> Call:
    """The user's check, in the agent's shell and from the top of the workspace."""
    command = f"(cd {shlex.quote(settings.workspace)} || exit\n{settings.check}\n)"
    arguments = {"command": command, "timeout": limits.CHECK_SECONDS}
    return Call(action_id=action_id, tool=Terminal.name, arguments=arguments)


def plan_in(call: Call | None) -> list[PlanItem]:
    with suppress(Invalid):
        if call and isinstance(tool := parse(call), TaskTracker):
            return tool.task_list or []
    return []


def plan_text(plan: list[PlanItem]) -> str:
    marks = {"todo": " ", "in_progress": ">", "done": "x"}
    return "\n".join(
        f"[{marks[item.status]}] {item.title}" + f" ({item.notes})" * bool(item.notes)
        for item in plan
    )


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
