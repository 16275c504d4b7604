"""The executors of the tools. Each sandbox gets its own instance of each executor."""

from collections.abc import Awaitable, Callable
from typing import Any

from handrail_runtime.tools.browser.executor import Browser
from handrail_runtime.tools.clone import Clone
from handrail_runtime.tools.context import Context, Result
from handrail_runtime.tools.editor import FileEditor
from handrail_runtime.tools.hooks import RunHooks
from handrail_runtime.tools.python import Python
from handrail_runtime.tools.search import Glob, Grep
from handrail_runtime.tools.taking import TakeChanges
from handrail_runtime.tools.terminal import Terminal
from handrail_schemas import tools

EXECUTORS: dict[type[tools.Tool], Callable[[Context], Callable[[Any], Awaitable[Result]]]] = {
    tools.Terminal: Terminal,
    tools.FileEditor: FileEditor,
    tools.Grep: Grep,
    tools.Glob: Glob,
    tools.Python: Python,
    tools.Browser: Browser,
    tools.TakeChanges: TakeChanges,
    tools.Clone: Clone,
    tools.RunHooks: RunHooks,
}
