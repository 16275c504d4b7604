"""Reads the tree of a repository's HEAD without letting git open that repository.

It does blocking I/O.

Only objects are taken from the recorded `.git`: no setting, hook, attribute, index or pointer to
another folder. Packs are imported as they would be from a remote. They go to a separate store,
which can read the checkpoints but cannot damage them.
"""

import re

from handrail_runtime.worker.files.views import CheckpointFileTreeReader
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.snapshots import EMPTY_TREE
from handrail_schemas.limits import CHECKPOINT_FILE_BYTES, MIB
from handrail_workspace.checkpoints.layout import LINK, SnapshotMetadataEntryPrefix
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore

REFS_BYTES = 16 * MIB
_OBJECTS = re.compile(r"\.git/(objects/[0-9a-f]{2}/[0-9a-f]{38})|\.git/objects/pack/[^/]+\.pack")


def history_store(store: CheckpointGitTreeStore) -> CheckpointGitTreeStore:
    history = CheckpointGitTreeStore(store.folder / "history", store.find_git, store.within)
    history.temporary_file().close()  # This creates the store's folder.
    history.write_file("objects/info/alternates", b"../../objects\n")
    return history


def head(view: CheckpointFileTreeReader, history: CheckpointGitTreeStore) -> str:
    if (commit := _commit(view)) is None:
        return EMPTY_TREE
    for item in view.items.values():
        if item.kind is not SnapshotMetadataEntryPrefix.FILE or not (
            found := _OBJECTS.fullmatch(item.path)
        ):
            continue
        kept = history.folder / (found[1] or f"unpacked/{item.id}")
        if kept.exists() and (not found[1] or kept.stat().st_size == item.size):
            continue
        if not found[1]:
            with history.start("index-pack", "--stdin") as (pipe, _):
                pipe.writelines(view.read(item.path))
            history.write_file(f"unpacked/{item.id}", b"")
        elif item.size <= CHECKPOINT_FILE_BYTES:
            history.write_file(found[1], b"".join(view.read(item.path)))
    return history.run("rev-parse", "--verify", f"{commit}^{{tree}}").decode().strip()


def _commit(view: CheckpointFileTreeReader) -> str | None:
    """Returns the id of the commit at HEAD, or None before the first commit."""

    def text(name: str) -> str:
        item = view.items.get(f".git/{name}")
        plain = item and item.kind is SnapshotMetadataEntryPrefix.FILE and item.mode != LINK
        return view.text(item, REFS_BYTES).strip() if item and plain else ""

    if not (named := text("HEAD")):
        raise StateConflictError(
            "The workspace has no git history of its own. Ask with since=start."
        )
    if named.startswith("ref: ") and not named.endswith("/.invalid"):
        ref = named.removeprefix("ref: ")
        packed = re.search(rf"(?m)^(\w+) {re.escape(ref[:4096])}$", text("packed-refs"))
        if not (named := text(ref) or (packed[1] if packed else "")):
            return None
    if not re.fullmatch(r"[0-9a-f]{40}", named):
        raise StateConflictError("Unsupported git repository format. Ask with since=start.")
    return named
