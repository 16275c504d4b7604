"""Parses a `hooks.json`, whichever agent it was written for. This module does no I/O.

Anything that might be a guard is either understood or an error, because a guard that was ignored
would let everything through.
"""

import difflib
import re
import shlex
from collections.abc import Iterator
from typing import Any, get_args

from handrail_runtime.project_config.hooks import matchers
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_runtime.project_config.syntax.json_file import fields
from handrail_runtime.project_config.syntax.keys import normalize_key
from handrail_schemas import limits
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import HookCommandDefinition, HookEvent
from handrail_schemas.fold.hooks import GUARDING
from handrail_schemas.formats.json_values import well_formed

_EVENTS: dict[str, HookEvent] = {normalize_key(event): event for event in get_args(HookEvent)}
_OTHER_EVENTS = ("posttoolusefailure", "subagentstart", "stopfailure", "userpromptexpansion")
"""Other agents' real events, which only look like misspellings of Handrail's."""
_REMARKS = {"description", "name", "comment", "remarks", "notes", "version", "statusmessage"}
_SHAPE = '{"hooks": {"PreToolUse": [{"matcher": "terminal", "hooks": [{"command": "..."}]}]}}'
PLUGIN_ROOT = re.compile(r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}")


def read_hooks(
    top: object, source: str, plugin_root: str = ""
) -> tuple[list[HookCommandDefinition], list[str]]:
    """Returns the hooks, and notes about what was ignored. Raises ConfigFileError."""
    hooks, notes = list[HookCommandDefinition](), list[str]()
    for key, groups in _events(top):
        if event := _EVENTS.get(key):
            for matcher, given in _entries(event, groups, notes):
                hooks += filter(None, [_hook(event, matcher, given, source, plugin_root, notes)])
        elif key not in _REMARKS:
            close_matches = difflib.get_close_matches(key, _EVENTS, 1, 0.75)
            if not close_matches and key.startswith(("pretool", "before")):
                close_matches = ["pretooluse"]
            if close_matches and key not in _OTHER_EVENTS:
                raise ConfigFileError(
                    f"there is no event {key[:64]}. Write {_EVENTS[close_matches[0]]}"
                )
            notes.append(f"there is no event {key[:64]} here, so its hooks never run")
    return hooks, notes


def _events(top: object) -> Iterator[tuple[str, Any]]:
    if not isinstance(top, dict):
        raise ConfigFileError(f"write it as {_SHAPE}")
    outer = fields(top)
    inner = outer.pop("hooks", None) or {}
    misplaced = (fields(each).keys() & _EVENTS for each in outer.values() if isinstance(each, dict))
    if not isinstance(inner, dict) or any(misplaced):
        raise ConfigFileError(f"write it as {_SHAPE}")
    yield from outer.items()
    yield from fields(inner).items()


def _entries(event: str, groups: object, notes: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for group in map(_table, _listed(groups)):
        matcher = group.pop("matcher", "")
        if not all(isinstance(each, str) for each in _listed(matcher)):
            raise ConfigFileError(f"a matcher of {event} is not text")
        matcher = well_formed("|".join(each.strip() for each in _listed(matcher)))
        if "hooks" not in group:
            yield matcher, group
            continue
        yield from ((matcher, _table(each)) for each in _listed(group.pop("hooks")))
        notes += [f"{key[:64]} means nothing here" for key in group if key not in _REMARKS]


def _hook(
    event: HookEvent, matcher: str, given: dict[str, Any], source: str, root: str, notes: list[str]
) -> HookCommandDefinition | None:
    advisory = str(given.pop("async", "")).strip().lower() == "true"
    guard = event in GUARDING and not advisory
    if (kind := normalize_key(str(given.pop("type", "command")))) != "command":
        why = f"a {event} hook is of the type {kind[:20]}, and only commands can be run"
        if guard:
            raise ConfigFileError(why)
        notes.append(why)
        return None
    command, args = given.pop("command", None), given.pop("args", [])
    if not isinstance(command, str) or not command.strip() or "\0" in f"{command}{args}":
        raise ConfigFileError(f"a {event} hook has no command")
    command = " ".join([command.strip(), *(_word(str(each)) for each in _listed(args))])
    if len(command) > limits.HOOK_CHARS:
        raise ConfigFileError(
            f"a command is over {limits.HOOK_CHARS:,} characters. Put it in a script"
        )
    if root and shlex.quote(root) == root:  # otherwise it is left to the shell
        command = PLUGIN_ROOT.sub(root, command)
    seconds = _seconds(given.pop("timeout", limits.HOOK_SECONDS))
    notes += [f"{key[:64]} means nothing here" for key in given if key not in _REMARKS]
    names, pattern = {}, ""
    if event == "SessionStart":
        names = matchers.source_names(matcher)
    elif event in ("PreToolUse", "PostToolUse"):
        names = matchers.tool_names(matcher, theirs_first=bool(root), guard=guard)
        pattern = matchers.pattern_of(matcher)
        if not names and "_" not in matcher:
            notes.append(f"the matcher {matcher} names no built-in tool")
    elif matcher not in ("", "*", ".*"):
        notes.append(f"the matcher of a {event} hook is ignored, so the hook always runs")
    return HookCommandDefinition(
        event=event,
        command=well_formed(command),
        source=source,
        seconds=seconds,
        names=names,
        matcher=pattern,
        advisory=advisory,
        plugin_root=root,
    )


def _seconds(value: object) -> float:
    number = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*s?\s*", str(value))
    if not number or not 0 < float(number[1]) <= limits.TIMEOUT_SECONDS:
        limit = f"{limits.TIMEOUT_SECONDS:,}"
        raise ConfigFileError(
            f"the timeout {one_line(str(value), 20)} must be in seconds, up to {limit}"
        )
    return float(number[1])


def _word(text: str) -> str:
    """Quotes a word for the shell, in such a way that variables are still expanded."""
    return '"' + re.sub(r'([\\"`])', r"\\\1", text) + '"'


def _table(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict | str):
        raise ConfigFileError(f"write it as {_SHAPE}")
    return fields(entry) if isinstance(entry, dict) else {"command": entry}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
