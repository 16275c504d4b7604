"""Judges shell commands in this process as the security service would, without running them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from handrail._launch import security_config
from handrail._settings import Settings
from handrail_schemas import tools
from handrail_schemas.events.payloads import Decision, ModelReplyToolCallRecord
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.policy.policy_file import SecurityPolicy
from handrail_security.analyzer import analyze
from handrail_security.decisions import PolicyEvaluationContext
from handrail_security.risk import RiskFinding
from handrail_security.service import judge


@dataclass(frozen=True)
class CommandVerdict:
    """The decision on a command, and the finding that led to it."""

    decision: Decision
    finding: RiskFinding

    @classmethod
    def unreadable(cls, why: str) -> "CommandVerdict":
        return cls("deny", RiskFinding("UNKNOWN", "", why))


@asynccontextmanager
async def open_judge(
    settings: Settings, policy: SecurityPolicy, folder: str
) -> AsyncIterator[Callable[[str], Awaitable[CommandVerdict]]]:
    """Yield a function that judges a command as if it were to run in `folder`."""
    context = PolicyEvaluationContext(
        settings.for_conversation(workspace=well_formed(folder)), policy
    )
    async with security_config.advisers(settings) as advisers:

        async def judge_command(command: str) -> CommandVerdict:
            arguments = {"command": well_formed(command)}
            call = ModelReplyToolCallRecord(action_id="check", tool="terminal", arguments=arguments)
            return CommandVerdict(*(await judge(call, context, advisers))[:2])

        yield judge_command


def all_findings(command: str, folder: str) -> list[RiskFinding]:
    """Return each distinct finding of the analyzer, and not only the one that decides."""
    return list(dict.fromkeys(analyze(tools.TerminalTool(command=command), folder).findings))
