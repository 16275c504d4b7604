"""Starts an analysis, and turns an exceeded limit into a finding."""

from handrail_security.risk import RiskFinding, worst
from handrail_security.shell import command, limits, statements
from handrail_security.shell.scope import ShellRiskFindingCollector, ShellScope

EXAMPLE_WORKSPACE = "/work/project"


def start(workspace: str) -> ShellScope:
    workspace = workspace.rstrip("/") or "/"
    return ShellScope(
        ShellRiskFindingCollector(workspace, statements.script, command.run, grade_example),
        workspace,
    )


def analyze_script(text: str, scope: ShellScope) -> None:
    try:
        statements.script(text, scope, None)
    except limits.ShellAnalysisLimitExceededError as error:
        scope.add("HIGH", "limit", f"it is {error} to be analyzed")


def grade_example(text: str) -> RiskFinding:
    scope = start(EXAMPLE_WORKSPACE)
    analyze_script(text, scope)
    return worst(scope.report.findings)
