"""Writes a tree of the checkpoint store into a new folder. These functions block."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from os.path import dirname
from pathlib import Path
from typing import IO

from handrail_schemas.events.snapshots import HOLDS_SECRET
from handrail_schemas.limits import MIB
from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.disk_space import DiskSpaceGuard
from handrail_workspace.checkpoints.errors import CheckpointError
from handrail_workspace.checkpoints.git_history.git_objects import LOOSE_OBJECT, PACK
from handrail_workspace.checkpoints.git_history.history_filter import WithheldObjects, read_withheld
from handrail_workspace.checkpoints.git_history.history_repair import repair, superproject
from handrail_workspace.checkpoints.layout import SnapshotMetadataEntryPrefix
from handrail_workspace.checkpoints.listing import CheckpointGitTreeListing, GitTreeEntry, list_tree
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore

__all__ = ["GitTreeEntry", "checkout", "items"]

REWRITTEN = (
    "committed files that hold a secret: placeholders stand for them, so the commits since have "
    "new ids and must not be pushed"
)


def items(store: CheckpointGitTreeStore, tree: str) -> Iterator[GitTreeEntry]:
    """The files, the folders and the left-out paths of a tree."""
    yield from list_tree(store, tree).items


def checkout(store: CheckpointGitTreeStore, tree: str, target: Path) -> dict[str, str]:
    """Writes the tree at `target`. Returns the paths that the snapshot left out, with reasons."""
    listing, left_out, links = list_tree(store, tree), {}, []
    everything = listing.items
    DiskSpaceGuard(target.parent).expect(sum(item.size for item in everything))
    target.mkdir()
    folders = {
        each.path if each.kind is SnapshotMetadataEntryPrefix.FOLDER else dirname(each.path)
        for each in everything
    }
    for folder in sorted(folders):
        os.makedirs(f"{target}/{folder}", exist_ok=True)
    wanted = [item for item in everything if item.kind is not SnapshotMetadataEntryPrefix.FOLDER]
    with store.start("cat-file", "--batch", "--buffer") as (asking, answers):
        threading.Thread(target=_ask_for, args=(wanted, asking), daemon=True).start()
        for item in wanted:
            path = f"{target}/{item.path}"
            answers.readline()
            if item.kind is SnapshotMetadataEntryPrefix.LEFT_OUT:
                left_out[item.path] = answers.read(item.size)[:100].decode(errors="replace")
            elif item.mode == layout.LINK:
                links.append((answers.read(item.size)[:4096].partition(b"\0")[0], path))
            else:
                mode = 0o777 if item.mode == layout.EXECUTABLE else 0o666
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    if (recorded := listing.mode_of(item)) is not None:
                        os.fchmod(file.fileno(), recorded)
                    for at in range(0, item.size, MIB):
                        file.write(answers.read(min(MIB, item.size - at)))
            answers.read(1)
    left_out |= _repair_history(store, listing, left_out, target)
    # Links are made last, when every folder exists, so that nothing is written through a link.
    for points_to, path in links:
        os.symlink(points_to, path)
    # Inner folders first, because a mode can shut us out of a folder.
    for item in sorted(everything, key=lambda item: item.path, reverse=True):
        if (
            item.kind is SnapshotMetadataEntryPrefix.FOLDER
            and (recorded := listing.mode_of(item)) is not None
        ):
            os.chmod(f"{target}/{item.path}", recorded)
    return left_out


def _repair_history(
    store: CheckpointGitTreeStore,
    listing: CheckpointGitTreeListing,
    left_out: dict[str, str],
    target: Path,
) -> dict[str, str]:
    """Repairs the repositories that lack objects. Returns a note about each rewritten one."""
    withheld: dict[str, WithheldObjects] = defaultdict(dict)
    packs: dict[str, list[Path]] = defaultdict(list)
    for path, why in left_out.items():
        if why.startswith(HOLDS_SECRET) and (found := LOOSE_OBJECT.fullmatch(path)):
            withheld[found["repository"]][found["id"].replace("/", "")] = "", ""
    for item in listing.withheld:
        pack = PACK.fullmatch(item.path)
        if not (found := pack or LOOSE_OBJECT.fullmatch(item.path)):
            raise CheckpointError(f"the snapshot is malformed: {item.path[:200]!r} has no objects")
        withheld[found["repository"]] |= read_withheld(store, item)
        if pack:
            packs[found["repository"]].append(target / item.path)
    submodule_commits: dict[str, dict[str, str]] = defaultdict(dict)
    rewritten, todo = {}, set(withheld)
    while todo:
        todo.remove(repository := max(todo, key=len))  # a submodule comes before its superproject
        objects, inner = withheld[repository], submodule_commits[repository]
        commits = repair(store, target / repository, objects, packs[repository], inner)
        if objects or commits:
            rewritten[f"{repository}/objects"] = REWRITTEN
        if commits and (outer := superproject(target, repository)):
            submodule_commits[outer] |= commits
            todo.add(outer)
    return rewritten


def _ask_for(wanted: list[GitTreeEntry], asking: IO[bytes]) -> None:
    # git has ended, and the reader of its output reports why
    with suppress(OSError, ValueError), asking:
        asking.write("".join(f"{item.id}\n" for item in wanted).encode())
