"""The `policy check` command. It judges shell commands as text, and never runs them."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from handrail._cli.render import formatting
from handrail._cli.render.conversation_view import console
from handrail._launch import security_config
from handrail._settings import load
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import Call, Decision
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import EVENT_BYTES
from handrail_security.analyzer import analyze
from handrail_security.decisions import PolicyContext
from handrail_security.risk import RiskFinding
from handrail_security.service import judge
from handrail_workspace.host_checks import read_policy

_STYLES = {"allow": "green", "ask": "yellow", "deny": "red"}


async def check(command: str, workspace: str, **flags: Any) -> int:
    settings, folder = load(**flags), os.path.realpath(os.path.expanduser(workspace))
    policy = security_config.load_policy(settings).tightened_by(read_policy(Path(folder)))
    for warning in policy.warnings:
        console(stderr=True).print(formatting.text(warning, "yellow"))
    terms = PolicyContext(settings.for_conversation(workspace=well_formed(folder)), policy)
    async with security_config.advisers(settings) as advisers:

        async def verdict(text: str) -> tuple[Decision, RiskFinding]:
            call = Call(
                action_id="check", tool="terminal", arguments={"command": well_formed(text)}
            )
            return (await judge(call, terms, advisers))[:2]

        if command != "-":
            _explain(well_formed(command), folder, *await verdict(command))
            return 0
        status = 0
        while line := sys.stdin.buffer.readline(EVENT_BYTES):
            if not line.strip():
                continue
            try:
                if not isinstance(text := json.loads(line), str):
                    raise ValueError("it is some other JSON")
                decision, finding = await verdict(text)
            except (ValueError, RecursionError) as error:
                # A bad line gets an answer too, so that input and output lines still pair up.
                why = f"the line is not a JSON string: {one_line(str(error), 100)}"
                decision, finding, status = "deny", RiskFinding("UNKNOWN", "", why), 1
            answer = {"risk": finding.risk, "decision": decision, "reason": finding.reason}
            print(json.dumps(answer), flush=True)
        return status


def _explain(command: str, folder: str, decision: Decision, finding: RiskFinding) -> None:
    out = console()
    head = formatting.text(f"{decision} · {finding.risk}", f"bold {_STYLES[decision]}")
    out.print(head, formatting.text(f"· {finding.reason} [{finding.rule}]"))
    if finding.rule != "invalid-call":
        lines = {each.reason: each.line for each in reversed(finding.risks) if "\n" in command}
        others = dict.fromkeys(analyze(tools.Terminal(command=command), folder).findings)
        worst_first = sorted(others, key=lambda each: each.risk not in ("HIGH", "UNKNOWN"))
        for each in [other for other in worst_first if other != finding or lines][:50]:
            where = f" (line {lines[each.reason]})" if lines.get(each.reason) else ""
            out.print(formatting.text(f"  {each.risk:8}{each.reason}{where}", "dim"))
