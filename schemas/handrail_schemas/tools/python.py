"""The Python kernel."""

from typing import Annotated

from pydantic import AfterValidator, Field

from handrail_schemas import limits
from handrail_schemas.tools.base import Tool, ToolCallDisplayOptions, built_in, without_nul


@built_in(position=50)
class PythonTool(Tool):
    """Run code in an IPython kernel that keeps its variables and imports between calls.

    Gives what it prints, the value of its last expression, and matplotlib figures as images.
    The kernel starts in the workspace, on the project's .venv if there is one, else on the
    terminal's python3. `!command` and %magics work. There is no input: run what asks for some, and
    servers, in the terminal. A module that you edit is not imported again until you reload it, or
    call exit() to get a new kernel. A secret is in os.environ if the code holds its name.
    Code is interrupted after {PYTHON_SECONDS} seconds, unless you give a timeout.
    """

    name = "python"
    display = ToolCallDisplayOptions(("code",), label=">>>", category="execute")
    takes_risk_label = True
    has_commands = True
    has_paths = True
    incidental_arguments = ("timeout",)
    aliases = ("ipython", "execute_ipython_cell", "run_python", "code_interpreter")

    code: Annotated[str, Field(max_length=limits.COMMAND_CHARS), AfterValidator(without_nul)]
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] = limits.PYTHON_SECONDS
    """In seconds."""
