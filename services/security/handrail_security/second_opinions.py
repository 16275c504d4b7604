"""Second opinions from users' analyzers and a reviewer model. If one fails, the user is asked."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from importlib.resources import files
from typing import Any

from handrail_common import awake_clock
from handrail_common.logger import logger
from handrail_common.tasks import call_plugin
from handrail_schemas import limits
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.formats.json_values import well_formed
from handrail_security.decisions import analyzer_failure
from handrail_security.risk import ORDER, RiskFinding

Opinion = tuple[RiskFinding | None, Cost | None]
Adviser = Callable[[ModelReplyToolCallRecord, str], Awaitable[Opinion]]
"""An adviser takes a call and the workspace's path, and returns its opinion."""
Complete = Callable[[str, str], Awaitable[tuple[str, Cost]]]
"""This function takes a system prompt and a message, and returns a model's reply and its cost."""


async def consult(
    advisers: dict[str, Adviser], call: ModelReplyToolCallRecord, workspace: str
) -> Sequence[Opinion]:
    async def one(name: str, adviser: Adviser) -> Opinion:
        try:
            async with awake_clock.timeout(limits.OPINION_SECONDS):
                return await adviser(call, workspace)
        except TimeoutError:
            return analyzer_failure(name, "it took too long"), None
        except Exception as error:
            logger.warning("an analyzer failed", analyzer=name, exc_info=True)
            known = isinstance(error, HandrailError)
            return analyzer_failure(
                name, one_line(str(error), 200) if known else type(error).__name__
            ), None

    return await asyncio.gather(*(one(name, adviser) for name, adviser in advisers.items()))


def plugin(name: str, function: Callable[..., Any]) -> Adviser:
    async def advise(call: ModelReplyToolCallRecord, workspace: str) -> Opinion:
        result = await call_plugin(function, call.tool, deepcopy(call.arguments), workspace)
        if result is None:
            return None, None
        risk, reason = (result, f"{name} says so") if isinstance(result, str) else result
        return _finding(name, risk, reason), None

    return advise


def reviewer(complete: Complete) -> Adviser:
    prompt = (files("handrail_security") / "prompts" / "reviewer.md").read_text("utf-8")

    async def advise(call: ModelReplyToolCallRecord, workspace: str) -> Opinion:
        request = json.dumps(
            {"workspace": workspace, "tool": call.tool, "arguments": call.arguments}
        )
        if len(request) > limits.REVIEW_CHARS:
            raise HandrailError("it is too long to show")
        reply, cost = await complete(prompt, request)
        answers = re.findall(r"(?m)^\W*(LOW|MEDIUM|HIGH|UNKNOWN)\b[ *:.-]*(.*)", reply)
        if not answers:
            return analyzer_failure("the reviewer", "its reply names no risk"), cost
        risk, reason = max(answers, key=lambda answer: ORDER.index(answer[0]))
        return _finding("reviewer", risk, f"the reviewer says: {reason or risk}"), cost

    return advise


def _finding(rule: str, risk: str, reason: str) -> RiskFinding:
    for known in ORDER:
        if known == risk.upper():
            return RiskFinding(known, rule, well_formed(one_line(reason)))
    raise HandrailError(f"{risk[:20]!r} is no risk")
