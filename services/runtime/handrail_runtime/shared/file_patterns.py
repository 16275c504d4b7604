"""The folders that searches skip, and brace expansion in file patterns."""

import re

from handrail_runtime.shared.errors import ToolExecutionError

SKIPPED = """
    .git .hg .svn .venv venv node_modules __pycache__ .tox .mypy_cache .pytest_cache .ruff_cache
""".split()  # noqa: SIM905
ALTERNATIVES = 64


def alternatives(pattern: str) -> list[str]:
    """Expand `{a,b}`."""
    todo, done = [pattern], []
    while todo:
        current = todo.pop()
        if group := re.search(r"\{([^{}]*,[^{}]*)\}", current):
            before, after = current[: group.start()], current[group.end() :]
            todo += [before + choice + after for choice in group[1].split(",")]
        else:
            done.append(current)
        if len(todo) + len(done) > ALTERNATIVES or sum(map(len, todo + done)) > 8192:
            raise ToolExecutionError(
                f"The pattern has too many alternatives. The limit is {ALTERNATIVES}."
            )
    return done
