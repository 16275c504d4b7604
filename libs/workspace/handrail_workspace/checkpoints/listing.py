"""Lists a tree of the checkpoint store, within the limits of a checkpoint. It does blocking I/O."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from handrail_schemas.limits import CHECKPOINT_BYTES, CHECKPOINT_PATHS, MIB
from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.errors import CheckpointError
from handrail_workspace.checkpoints.layout import SnapshotMetadataEntryPrefix
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore


@dataclass(frozen=True, slots=True)
class GitTreeEntry:
    """One entry of a snapshot's tree, with its git mode, blob id and size."""

    kind: SnapshotMetadataEntryPrefix
    path: str
    mode: str
    id: str
    size: int


@dataclass
class CheckpointGitTreeListing:
    """The entries of a snapshot's tree, grouped by kind."""

    items: list[GitTreeEntry] = field(default_factory=list)
    """The files, the folders and the paths that were left out."""
    has_modes: bool = False
    unusual_modes: dict[str, int] = field(default_factory=dict)
    withheld: list[GitTreeEntry] = field(default_factory=list)
    local_copies: str | None = None
    """The blob id of the reference to the index of local copies."""

    def mode_of(self, item: GitTreeEntry) -> int | None:
        """The permission bits of a file or folder, if they were recorded."""
        if not self.has_modes or item.mode == layout.LINK or layout.is_git_data(item.path):
            return None
        return self.unusual_modes.get(item.path, layout.usual_mode(item.kind, item.mode))


def list_tree(
    store: CheckpointGitTreeStore, tree: str, only: Sequence[str] = ()
) -> CheckpointGitTreeListing:
    """Lists the tree, or only the places in `only`.

    A few bytes can describe a practically endless tree, so the limits are enforced while listing.
    """
    listing, size = CheckpointGitTreeListing(), 0
    try:
        for count, (head, tree_path) in enumerate(_lines(store, tree, only), 1):
            mode, _type, id, length = head.split()
            size += int(length)
            if tree_path == layout.HAS_MODES:
                listing.has_modes = True
            elif tree_path == layout.LOCAL_COPIES:
                listing.local_copies = id
            elif (
                item := GitTreeEntry(*layout.read(tree_path), mode, id, int(length))
            ).kind is SnapshotMetadataEntryPrefix.MODE:
                listing.unusual_modes[item.path] = layout.read_mode(id)
            elif item.kind is SnapshotMetadataEntryPrefix.WITHHELD:
                listing.withheld.append(item)
            else:
                listing.items.append(item)
            too_many = len(listing.items) > CHECKPOINT_PATHS or count > 2 * CHECKPOINT_PATHS + 2
            if too_many or size > CHECKPOINT_BYTES + 16 * MIB:
                raise CheckpointError("the snapshot is past the limits of a checkpoint")
    except ValueError as error:
        raise CheckpointError(f"the snapshot is malformed: {error}") from None
    return listing


def _lines(
    store: CheckpointGitTreeStore, tree: str, only: Sequence[str]
) -> Iterator[tuple[str, str]]:
    rest = b""
    arguments = "--literal-pathspecs", "ls-tree", "-r", "-l", "-z", tree, "--", *only
    with store.start(*arguments) as (_, output):
        while piece := output.read(65_536):
            *lines, rest = (rest + piece).split(b"\0")
            for line in lines:
                head, _tab, tree_path = os.fsdecode(line).partition("\t")
                yield head, tree_path
