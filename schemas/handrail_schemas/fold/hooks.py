"""Selects the hooks that apply at each moment.

The fold depends on this module, so the selection must use nothing that a later release may extend.
Other agents' names for our tools are resolved once, and stored on the log with each hook.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from handrail_schemas.events.payloads import (
    CombinedHookDecision,
    HookCommandDefinition,
    ModelReplyToolCallRecord,
    ObservationPayload,
)
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.policy.secrets import REPO_TOKEN

GUARDING = ("PreToolUse", "UserPromptSubmit", "Stop", "SubagentStop", "pre-commit")
READS, WRITES = "*reads", "*writes"
"""In a guarding hook's `names`, these match any call that reads or writes a path, by any tool."""


@dataclass(frozen=True)
class HookInvocation:
    """One run of one hook."""

    hook: HookCommandDefinition
    name: str = ""
    """The hook's name for the tool, or for the way in which the session started."""
    path: str = ""
    """Set if the hook guards files and the call is not to one of the tools that the hook knows."""
    writes: bool = False


def hooks_of(state: ConversationState, event: str) -> list[HookCommandDefinition]:
    return [hook for hook in state.guidance.hooks if hook.event == event] if state.guidance else []


def is_guard(hook: HookCommandDefinition) -> bool:
    return hook.event in GUARDING and not hook.advisory


def guards_files(state: ConversationState) -> bool:
    return any(hook.names.keys() & {READS, WRITES} for hook in hooks_of(state, "PreToolUse"))


def invocations(
    state: ConversationState, moment: str, action: ToolCallState | None = None
) -> list[HookInvocation]:
    hooks = hooks_of(state, moment)
    if action:
        return [each for hook in hooks for each in _for_action(hook, action)]
    if moment == "SessionStart":
        source = "resume" if state.steps else "startup"
        return [HookInvocation(hook, source) for hook in hooks if source in hook.names]
    return [HookInvocation(hook) for hook in hooks]


def secrets_of(state: ConversationState, hook: HookCommandDefinition) -> list[str]:
    words = set(re.findall(r"\w+", hook.command)) - {REPO_TOKEN}
    return sorted(words & state.secrets.by_name.keys())


def kind_of(call: ModelReplyToolCallRecord) -> str:
    """Return the tool's name, plus the editor's command: other agents have a tool for each."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    return f"{call.tool}.{given.get('command')}" if call.tool == "file_editor" else call.tool


def ruling_of(moment: str, result: ObservationPayload) -> CombinedHookDecision:
    """Return the hooks' decision. Hooks that did not run to completion count as blocking."""
    if result.outcome == "done" and result.ruling:
        return result.ruling
    what = "set-up script" if moment == "setup" else f"{moment} hooks"
    why = " ".join([result.output, *result.notes]).strip() or f"The outcome is {result.outcome}."
    return CombinedHookDecision(decision="block", reason=f"No answer came from the {what}. {why}")


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> SchemaValidator | None:
    """Compile with a linear-time regex engine, because the pattern is untrusted."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def matches(pattern: str, name: str) -> bool:
    engine = compiled(pattern) if pattern else None
    return engine is not None and engine.isinstance_python(name)


def _for_action(hook: HookCommandDefinition, action: ToolCallState) -> Iterator[HookInvocation]:
    call, verdict = action.call, action.verdict
    name = hook.names.get(kind_of(call))
    if name is None and call.tool != "finish" and matches(hook.matcher, call.tool):
        name = call.tool
    if name:
        yield HookInvocation(hook, name)
    if verdict and not (name and call.tool == "file_editor"):
        for use, paths in ((READS, verdict.reads), (WRITES, verdict.writes)):
            if use in hook.names:
                for path in paths:
                    yield HookInvocation(hook, hook.names[use], path, writes=use == WRITES)
