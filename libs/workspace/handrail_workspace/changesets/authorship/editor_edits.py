"""Checks a change in a log of the first release against the file editor's calls.

It does blocking I/O.

That release made no checkpoint before an action. So what the user saved while the model was
thinking is in the same checkpoint as the agent's edit, even if both are in one file.
"""

import posixpath
from collections.abc import Sequence
from typing import Any

from handrail_schemas import tools
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_workspace.changesets.path_state import PathChange, is_folder, same_permissions
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints.layout import blob_id

EditorEdits = dict[str, list[dict[str, Any]]]
"""The arguments of the file editor's calls, in order, by the path that they name."""


def editor_edits(calls: Sequence[ModelReplyToolCallRecord], workspace: str) -> EditorEdits:
    found: EditorEdits = {}
    for call in calls:
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        path = arguments.get("path")
        if call.tool == tools.FileEditorTool.name and isinstance(path, str):
            inner = posixpath.relpath(posixpath.join(workspace, path), workspace)
            found.setdefault(inner, []).append(arguments)
    return found


def explained_by(edits: EditorEdits, change: PathChange, reader: SnapshotReader) -> bool:
    """Whether making those edits again gives exactly this change."""
    before, after = change.before, change.after
    if before is None and is_folder(after):
        return any(path.startswith(f"{change.path}/") for path in edits)
    if change.path not in edits or after is None or after.kind != "file":
        return False
    if before and not (before.kind == "file" and same_permissions(before, after)):
        return False
    data = reader.read(before.id) if before else b""
    for arguments in edits[change.path]:
        data = _edited(data, arguments)
    return blob_id(data) == after.id


def _edited(data: bytes, arguments: dict[str, Any]) -> bytes:
    """Replays one edit as plain UTF-8. Other edits stay unattributed, and a rewind asks."""
    text, old, new = (
        str(arguments.get(name) or "").encode(errors="replace")
        for name in ("file_text", "old_str", "new_str")
    )
    match arguments:
        case {"command": "create"}:
            return text
        case {"command": "str_replace"}:
            return data.replace(old, new, 1)
        case {"command": "insert", "insert_line": int(number)}:
            lines = data.splitlines(keepends=True)
            return b"".join([*lines[:number], new.removesuffix(b"\n") + b"\n", *lines[number:]])
    return data
