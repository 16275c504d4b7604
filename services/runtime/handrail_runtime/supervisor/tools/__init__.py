"""The executors of the tools. Each sandbox gets its own instance of each executor."""

from collections.abc import Awaitable, Callable
from typing import Any

from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.tools.browser.executor import BrowserExecutor
from handrail_runtime.supervisor.tools.clone import CloneExecutor
from handrail_runtime.supervisor.tools.editor import FileEditorExecutor
from handrail_runtime.supervisor.tools.hooks import HookExecutor
from handrail_runtime.supervisor.tools.python import PythonExecutor
from handrail_runtime.supervisor.tools.search import GlobExecutor, GrepExecutor
from handrail_runtime.supervisor.tools.take_changes import TakeChangesExecutor
from handrail_runtime.supervisor.tools.terminal import TerminalExecutor
from handrail_schemas import tools

EXECUTORS: dict[
    type[tools.Tool], Callable[[ToolContext], Callable[[Any], Awaitable[ExecutorResult]]]
] = {
    tools.Terminal: TerminalExecutor,
    tools.FileEditor: FileEditorExecutor,
    tools.Grep: GrepExecutor,
    tools.Glob: GlobExecutor,
    tools.Python: PythonExecutor,
    tools.Browser: BrowserExecutor,
    tools.TakeChanges: TakeChangesExecutor,
    tools.CloneRepository: CloneExecutor,
    tools.RunHooks: HookExecutor,
}
