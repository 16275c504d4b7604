"""Starts an analysis, and turns an exceeded limit into a finding."""

from handrail_security.risk import Finding, worst
from handrail_security.shell import command, limits, statements
from handrail_security.shell.scope import Report, Scope

EXAMPLE_WORKSPACE = "/work/project"


def start(workspace: str) -> Scope:
    workspace = workspace.rstrip("/") or "/"
    return Scope(Report(workspace, statements.script, command.run, grade_example), workspace)


def examine(text: str, scope: Scope) -> None:
    try:
        statements.script(text, scope, None)
    except limits.Exceeded as error:
        scope.add("HIGH", "limit", f"it is {error} to be analyzed")


def grade_example(text: str) -> Finding:
    scope = start(EXAMPLE_WORKSPACE)
    examine(text, scope)
    return worst(scope.report.findings)
