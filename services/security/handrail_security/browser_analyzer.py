"""Grades the risk of browser actions.

A call does not say which page it will act on. The browser therefore acts on an outside site only if
the call names that site with `on_site`, and any other click is known to be on a local page.
"""

import re

from handrail_schemas import tools
from handrail_schemas.tools.browser_code import ACTING, LOCAL_HOSTS, BrowserStep, file_of, host_of
from handrail_security.risk import printable_excerpt
from handrail_security.shell.readers.network import METADATA
from handrail_security.shell.scope import ShellScope


def analyze_browser_call(tool: tools.BrowserTool, scope: ShellScope) -> None:
    scope.add("LOW", "reads", "it only looks at a page")
    outside: list[str] = []
    at = 0
    for step in tool.steps():
        # A step is a call at the start of a statement, and the steps are in the text's order.
        if call := re.compile(rf"(?m)(?:^|;)[ \t]*+{step.action}\b").search(tool.code, at):
            at = call.end()
        if (host := step.arguments.get("host")) and not _local(host):
            outside.append(host)
        with scope.report.inside(tool.code.count("\n", 0, at), step.action):
            _step(step, outside, scope)


def _step(step: BrowserStep, outside: list[str], scope: ShellScope) -> None:
    if url := step.arguments.get("url"):
        _opens(url, scope)
    for path in step.arguments.get("file", ()):
        scope.touch("read", path, "the browser")
    if step.action in ACTING and outside:
        scope.add("HIGH", "outside", f"the browser acts on {printable_excerpt(', '.join(outside))}")
    elif step.action in ACTING:
        scope.add("MEDIUM", "loopback", "the browser acts on a local page")


def _opens(url: str, scope: ShellScope) -> None:
    if path := file_of(url):
        scope.touch("read", path, "the browser")
    elif METADATA.search(host := host_of(url)):
        scope.add(
            "HIGH",
            "credentials",
            f"the browser opens {printable_excerpt(host)}, which has credentials",
        )
    elif host and not _local(host):
        scope.add("MEDIUM", "network", f"the browser opens {printable_excerpt(host)}")


def _local(host: str) -> bool:
    return bool(re.fullmatch(LOCAL_HOSTS, host))
