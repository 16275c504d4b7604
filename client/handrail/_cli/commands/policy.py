"""The `policy check` command. It judges shell commands as text, and never runs them."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from handrail._cli.render import formatting
from handrail._cli.render.conversation_printer import console
from handrail._launch import security_config
from handrail._launch.in_process.command_judge import CommandVerdict, all_findings, open_judge
from handrail._settings import load
from handrail_schemas.errors import one_line
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import EVENT_BYTES
from handrail_workspace.host_checks import read_policy

_STYLES = {"allow": "green", "ask": "yellow", "deny": "red"}


async def check(command: str, workspace: str, **flags: Any) -> int:
    settings, folder = load(**flags), os.path.realpath(os.path.expanduser(workspace))
    policy = security_config.load_policy(settings).tightened_by(read_policy(Path(folder)))
    for warning in policy.warnings:
        console(stderr=True).print(formatting.text(warning, "yellow"))
    async with open_judge(settings, policy, folder) as judge:
        if command != "-":
            _explain(well_formed(command), folder, await judge(command))
            return 0
        status = 0
        while line := sys.stdin.buffer.readline(EVENT_BYTES):
            if not line.strip():
                continue
            try:
                if not isinstance(text := json.loads(line), str):
                    raise ValueError("it is a JSON value of another type")
                verdict = await judge(text)
            except (ValueError, RecursionError) as error:
                # A bad line gets an answer too, so that input and output lines still pair up.
                why = f"the line is not a JSON string: {one_line(str(error), 100)}"
                verdict, status = CommandVerdict.unreadable(why), 1
            decision, finding = verdict.decision, verdict.finding
            answer = {"risk": finding.risk, "decision": decision, "reason": finding.reason}
            print(json.dumps(answer), flush=True)
        return status


def _explain(command: str, folder: str, verdict: CommandVerdict) -> None:
    out, decision, finding = console(), verdict.decision, verdict.finding
    head = formatting.text(f"{decision} · {finding.risk}", f"bold {_STYLES[decision]}")
    out.print(head, formatting.text(f"· {finding.reason} [{finding.rule}]"))
    if finding.rule != "invalid-call":
        lines = {each.reason: each.line for each in reversed(finding.risks) if "\n" in command}
        others = all_findings(command, folder)
        worst_first = sorted(others, key=lambda each: each.risk not in ("HIGH", "UNKNOWN"))
        for each in [other for other in worst_first if other != finding or lines][:50]:
            where = f" (line {lines[each.reason]})" if lines.get(each.reason) else ""
            out.print(formatting.text(f"  {each.risk:8}{each.reason}{where}", "dim"))
