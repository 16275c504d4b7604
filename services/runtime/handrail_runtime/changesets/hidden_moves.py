"""Finds the files that look deleted, but may have been moved to where checkpoints do not look.

Such a file's only other copy would stay behind in the agent's workspace, so the user's is not
deleted unasked. Nothing records what an ignored folder holds. A deletion is therefore taken as
meant only if there was no such place, if the file was renamed, or if the action plainly deleted.
"""

import json
import os
import re
from collections.abc import Sequence

from handrail_runtime.changesets.intervals import Interval
from handrail_runtime.changesets.snapshots import SnapshotReader
from handrail_runtime.changesets.states import is_folder
from handrail_runtime.checkpoints import changes
from handrail_runtime.checkpoints.tracker import NAMED
from handrail_schemas.values import well_formed

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_DELETES = re.compile(r"(?:\b|\\n)(rm|unlink|remove|rmtree|delete)\b")
_MOVES = re.compile(r"(?:\b|\\n)(mv|move|rename|replace|cp|copy\w*|ln|rsync|tar|zip|gzip)\b")


def maybe_moved(
    reader: SnapshotReader, first: str, latest: str, intervals: Sequence[Interval]
) -> set[str]:
    """`first` and `latest` are trees, and `intervals` lead from one to the other. It blocks."""
    before, after = reader.listing(first, local=False), reader.listing(latest, local=False)
    if all(not _CACHES.isdisjoint(path.split("/")) for path in after.unprotected):
        return set()
    gone = {
        path
        for path, state in before.paths.items()
        if not is_folder(state) and after.get(path) is None
    }
    suspects = {path for path in gone if not _plainly_deleted(path, intervals)}
    return suspects - _renamed(reader, first, latest) if suspects else suspects


def _plainly_deleted(path: str, intervals: Sequence[Interval]) -> bool:
    """A checkpoint names only its first changed files, so a full list may stand for any path."""
    candidates = []
    for interval in reversed(intervals):
        named = interval.checkpoint.files if interval.checkpoint else []
        if well_formed(path) in named:
            candidates.append(interval)
            break
        if len(named) >= NAMED:
            candidates.append(interval)
    texts = [json.dumps([call.arguments for call in each.calls]) for each in candidates]
    return bool(texts) and all(_DELETES.search(text) and not _MOVES.search(text) for text in texts)


def _renamed(reader: SnapshotReader, first: str, latest: str) -> set[str]:
    trees = [changes.ordinary(reader.store, tree, set()) for tree in (first, latest)]
    options = "-r", "-z", "-M", "--diff-filter=R", "--name-status"
    return set(os.fsdecode(reader.store.run("diff-tree", *options, *trees)).split("\0")[1::3])
