"""Translates an external agent's tool calls into Handrail's. These functions are pure.

The closer a translation is to a tool that the policy knows, the more of the policy applies to it.
"""

import json
import shlex
from typing import Any

from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.tools import ExternalAgentGenericActionRequest

Json = dict[str, Any]
_PATHS = ("file_path", "filePath", "path")


def as_call(fields: Json, request_id: str = "") -> ModelReplyToolCallRecord:
    tool, arguments = _translated(fields)
    return ModelReplyToolCallRecord(
        action_id="guest", tool=tool, arguments=arguments, call_id=request_id
    )


def output_of(fields: Json) -> str:
    blocks = [each["content"] for each in fields.get("content", ()) if each["type"] == "content"]
    raw = fields.get("rawOutput")
    texts = [each["text"] for each in blocks if each["type"] == "text"]
    return raw if isinstance(raw, str) else "\n".join(texts)


def _translated(fields: Json) -> tuple[str, Json]:
    kind, title, raw = fields.get("kind", "other"), fields.get("title", ""), fields.get("rawInput")
    given = raw if isinstance(raw, dict) else {}
    diffs = [each for each in fields.get("content", ()) if each["type"] == "diff"]
    named = [each["path"] for each in (*diffs, *fields.get("locations", ()))]
    paths = list(dict.fromkeys(named + [str(given[key]) for key in _PATHS if given.get(key)]))
    command = given.get("command") or (kind == "execute" and title.strip())
    # The agent's own editor may have a `command` too: one word for what it does to the path.
    is_verb = kind == "other" and paths and isinstance(command, str) and command.isidentifier()
    if command and kind in ("execute", "other") and not is_verb:
        words = isinstance(command, list)
        return "terminal", {"command": shlex.join(map(str, command)) if words else str(command)}
    if len(diffs) == len(paths) == 1:
        old, new = diffs[0].get("oldText"), diffs[0]["newText"]
        edit = {"command": "str_replace", "old_str": old, "new_str": new}
        return "file_editor", {"path": paths[0]} | (
            edit if old else {"command": "create", "file_text": new}
        )
    access = "reads" if kind in ("read", "search") else "writes"
    shown = json.dumps(raw, ensure_ascii=False) if raw else ""
    return ExternalAgentGenericActionRequest.name, {
        "kind": kind,
        "title": title,
        access: paths,
        "input": shown,
    }
