"""Which hooks are for which moment. Pure.

The fold goes by this, so it rests on nothing that a release may add to: what other agents call
our tools was worked out once, and is on the log with each hook.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from handrail_schemas.payloads import Call, Hook, Observation, Ruling
from handrail_schemas.secrets import REPO_TOKEN
from handrail_schemas.state import Action, State

GUARDING = ("PreToolUse", "UserPromptSubmit", "Stop", "SubagentStop", "pre-commit")
READS, WRITES = "*reads", "*writes"
"""Among a guard's `names`: it is for any call that does so to a path, by whatever tool."""


@dataclass(frozen=True)
class Occasion:
    """One run of one hook."""

    hook: Hook
    name: str = ""
    """The hook's name for the tool, or for the way in which the session started."""
    path: str = ""
    """The hook guards files, and the call is not one of the tools that it knows."""
    writes: bool = False


def hooks_of(state: State, event: str) -> list[Hook]:
    return [hook for hook in state.guidance.hooks if hook.event == event] if state.guidance else []


def guards(hook: Hook) -> bool:
    return hook.event in GUARDING and not hook.advisory


def guards_files(state: State) -> bool:
    return any(hook.names.keys() & {READS, WRITES} for hook in hooks_of(state, "PreToolUse"))


def occasions(state: State, moment: str, action: Action | None = None) -> list[Occasion]:
    hooks = hooks_of(state, moment)
    if action:
        return [each for hook in hooks for each in _about(hook, action)]
    if moment == "SessionStart":
        source = "resume" if state.steps else "startup"
        return [Occasion(hook, source) for hook in hooks if source in hook.names]
    return [Occasion(hook) for hook in hooks]


def secrets_of(state: State, hook: Hook) -> list[str]:
    words = set(re.findall(r"\w+", hook.command)) - {REPO_TOKEN}
    return sorted(words & state.secrets.keys())


def kind_of(call: Call) -> str:
    """The tool. Other agents have one for each thing that our editor does."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    return f"{call.tool}.{given.get('command')}" if call.tool == "file_editor" else call.tool


def ruling_of(moment: str, result: Observation) -> Ruling:
    """Hooks that did not run to their end have not let anything pass."""
    if result.outcome == "done" and result.ruling:
        return result.ruling
    what = "set-up script" if moment == "setup" else f"{moment} hooks"
    why = " ".join([result.output, *result.notes]).strip() or f"The outcome is {result.outcome}."
    return Ruling(decision="block", reason=f"No answer came from the {what}. {why}")


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> SchemaValidator | None:
    """With an engine that takes linear time, as the pattern is a stranger's."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def matches(pattern: str, name: str) -> bool:
    engine = compiled(pattern) if pattern else None
    return engine is not None and engine.isinstance_python(name)


def _about(hook: Hook, action: Action) -> Iterator[Occasion]:
    call, verdict = action.call, action.verdict
    name = hook.names.get(kind_of(call))
    if name is None and call.tool != "finish" and matches(hook.matcher, call.tool):
        name = call.tool
    if name:
        yield Occasion(hook, name)
    if verdict and not (name and call.tool == "file_editor"):
        for use, paths in ((READS, verdict.reads), (WRITES, verdict.writes)):
            for path in paths if use in hook.names else ():
                yield Occasion(hook, hook.names[use], path, writes=use == WRITES)
