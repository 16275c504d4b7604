"""Builds the `guidance` event from the loaded files, with secrets masked and within size limits."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from handrail_runtime.project_config.agent_types import built_in
from handrail_schemas import limits
from handrail_schemas.errors import InvalidInputError, one_line
from handrail_schemas.events import spill
from handrail_schemas.events.envelope import PublishedEventBody
from handrail_schemas.events.payloads import (
    HookCommandDefinition,
    InstructionFileOrSkill,
    McpServerDefinition,
    ProjectInstructionsPayload,
    SubagentDefinition,
)
from handrail_schemas.formats.json_values import map_strings, well_formed
from handrail_workspace.masking.masker import SecretMasker

GuideOrAgentType = InstructionFileOrSkill | SubagentDefinition


def build_guidance_event(
    items: list[GuideOrAgentType | McpServerDefinition],
    warnings: list[str],
    masker: SecretMasker,
    hooks: Sequence[HookCommandDefinition] = (),
) -> ProjectInstructionsPayload:
    """Builds the event with all the hooks, and as many of the first items as there is room for."""
    hooks = [HookCommandDefinition(**_cleaned(hook.model_dump(), masker)) for hook in hooks]
    sizes = accumulate(len(_text(item).encode(errors="replace")) for item in items[: limits.GUIDES])
    limit = sum(size <= limits.GUIDANCE_BYTES for size in sizes)
    clean = [type(item)(**_cleaned(item.model_dump(), masker)) for item in items[:limit]]
    messages = [one_line(_cleaned(each, masker), 900) for each in warnings[: limits.GUIDE_WARNINGS]]
    if more := len(warnings) - len(messages):
        messages.append(f"There are {more:,} more warnings.")

    def first(count: int) -> ProjectInstructionsPayload:
        left = [one_line(_cleaned(item.source, masker)) for item in items[count : count + 1]]
        others = f", nor {len(items) - count - 1:,} after it" if len(items) > count + 1 else ""
        why = "there are too many instructions, skills and agent types, or they are too long"
        event = _event(
            clean[:count], [f"{entry}: not loaded{others}: {why}." for entry in left] + messages
        )
        return event.model_copy(update={"hooks": hooks})

    if _can_be_stored(whole := first(limit)):
        return whole
    return first(bisect_left(range(1, limit), True, key=lambda n: not _can_be_stored(first(n))))


def _event(
    items: list[GuideOrAgentType | McpServerDefinition], warnings: list[str]
) -> ProjectInstructionsPayload:
    agents = {each.name: each for each in built_in()}
    agents |= {each.name.lower(): each for each in items if isinstance(each, SubagentDefinition)}
    guides = [each for each in items if isinstance(each, InstructionFileOrSkill)]
    servers = [each for each in items if isinstance(each, McpServerDefinition)]
    return ProjectInstructionsPayload(
        guides=guides, agents=list(agents.values()), servers=servers, warnings=warnings
    )


def _can_be_stored(guidance: ProjectInstructionsPayload) -> bool:
    longest, payload = "x" * 64, guidance.model_dump()
    body = PublishedEventBody(
        schema_version=1,
        idempotency_key=longest,
        event_id=longest,
        parent_event_id=longest,
        payload=payload,
    )
    try:
        spill.encode(body)
    except InvalidInputError:
        return False
    return True


def _text(item: GuideOrAgentType | McpServerDefinition) -> str:
    if isinstance(item, McpServerDefinition):
        return ""
    return item.text if isinstance(item, InstructionFileOrSkill) else item.prompt


def _cleaned(value: Any, masker: SecretMasker) -> Any:
    """Masks every string again. File names and YAML escapes are unmasked, and may not be UTF-8."""
    return map_strings(value, lambda text: masker.text(well_formed(text)))
