"""The `python` tool: IPython, in the project's own interpreter, inside the sandbox.

    executor → kernel ══ pipes ══ inside

Jupyter's protocol is not used. It needs compiled packages in that interpreter, and sockets.
IPython alone is pure Python, so it can be lent to an interpreter that lacks it.
"""

from handrail_runtime.tools.python.executor import Python as Python
