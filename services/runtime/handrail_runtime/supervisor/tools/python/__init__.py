"""The `python` tool: IPython, in the project's own interpreter, inside the sandbox.

The `executor` uses a `kernel` client, which talks through pipes to `in_sandbox.python_kernel`.

Jupyter's protocol is not used, because it needs sockets and compiled packages in that interpreter.
IPython alone is pure Python, so Handrail can supply it to an interpreter that lacks it.
"""
