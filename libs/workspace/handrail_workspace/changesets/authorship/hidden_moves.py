"""Finds the files that look deleted, but may have been moved to where checkpoints do not look.

Such a file's only other copy would stay behind in the agent's workspace, so the user's is not
deleted unasked. Nothing records what an ignored folder holds. A deletion is therefore taken as
meant only if the file was renamed, if the action plainly deleted it, or if there was no such place
and the action moved nothing out of the workspace.
"""

import json
import os
import re
from collections.abc import Sequence

from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.changesets.authorship.intervals import SpanBetweenCheckpoints
from handrail_workspace.changesets.path_state import is_folder
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints import changes
from handrail_workspace.checkpoints.tracker import MAX_NAMED_PATHS

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_DELETES = re.compile(r"(?:\b|\\n)(rm|unlink|remove|rmtree|delete)\b")
_MOVES = re.compile(r"(?:\b|\\n)(mv|move|rename|replace|cp|copy\w*|ln|rsync|tar|zip|gzip)\b")
_MOVES_OUT = re.compile(r"""(?:\b|\\n)mv\s[^;&|]*\s[\\'"]*(?:/|~|\$|\.\.|\.git\b)""")


def maybe_moved(
    reader: SnapshotReader, first: str, latest: str, intervals: Sequence[SpanBetweenCheckpoints]
) -> set[str]:
    """Finds the files that the tree `first` has and that may be hidden in the tree `latest`.

    `intervals` lead from one tree to the other. This function blocks.
    """
    before, after = reader.listing(first, local=False), reader.listing(latest, local=False)
    has_hidden_places = any(_CACHES.isdisjoint(path.split("/")) for path in after.unprotected)
    gone = {
        path
        for path, state in before.paths.items()
        if not is_folder(state) and after.get(path) is None
    }
    texts = [(each, _text(each)) for each in intervals] if gone else []
    suspects = set()
    for path in gone:
        actions = _actions_on(path, texts)
        if any(map(_MOVES_OUT.search, actions)) or (
            has_hidden_places and not _plainly_deleted(path, actions)
        ):
            suspects.add(path)
    return suspects - _renamed(reader, first, latest) if suspects else suspects


def _text(interval: SpanBetweenCheckpoints) -> str:
    return json.dumps([call.arguments for call in interval.calls], ensure_ascii=False)


def _actions_on(path: str, texts: Sequence[tuple[SpanBetweenCheckpoints, str]]) -> list[str]:
    """Returns the text of the actions that may have changed the path.

    A checkpoint names only its first changed files, so a full list may stand for any path.
    """
    candidates: list[str] = []
    for interval, text in reversed(texts):
        named = interval.checkpoint.files if interval.checkpoint else []
        if well_formed(path) in named:
            return [*candidates, text]
        if len(named) >= MAX_NAMED_PATHS:
            candidates.append(text)
    return candidates


def _plainly_deleted(path: str, actions: Sequence[str]) -> bool:
    """Whether every action deletes this path by name or wildcard, and moves nothing.

    An action that deletes another file may also have run a script that moved this one.
    """
    names = "|".join(map(re.escape, path.split("/")))
    naming = re.compile(rf"\*|(?<![\w.-])(?:{names})(?![\w.-])")
    return bool(actions) and all(
        _DELETES.search(text) and naming.search(text) and not _MOVES.search(text)
        for text in actions
    )


def _renamed(reader: SnapshotReader, first: str, latest: str) -> set[str]:
    trees = [changes.ordinary_files_tree(reader.store, tree, set()) for tree in (first, latest)]
    options = "-r", "-z", "-M", "--diff-filter=R", "--name-status"
    return set(os.fsdecode(reader.store.run("diff-tree", *options, *trees)).split("\0")[1::3])
