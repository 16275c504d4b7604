"""Compares a workspace with its first checkpoint or with its HEAD. It does blocking I/O."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

from handrail_runtime.worker.files import head_tree
from handrail_runtime.worker.files.access_rules import UserFileTransferDenylist
from handrail_runtime.worker.files.conversions import as_committed
from handrail_runtime.worker.files.download_buffer import WorkspaceFileDownloadBuffer
from handrail_runtime.worker.files.views import CheckpointFileTreeReader
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.snapshots import IGNORED
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import DOWNLOAD_SECONDS, MIB, PAGE_SIZE
from handrail_schemas.rpc.files import (
    ChangedFileSummary,
    ChangedFileWithHiddenContent,
    ChangeList,
    WorkspaceFilesQuery,
)
from handrail_workspace.checkpoints import withheld_changes
from handrail_workspace.checkpoints.changes import ordinary_files_tree
from handrail_workspace.checkpoints.layout import (
    SnapshotMetadataEntryPrefix,
    is_git_data,
    path_and_parents,
)
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.checkpoints.tracker import left_out_sample

LIST_BYTES = 64 * MIB
ABSENT, SUBMODULE = ":000000", ":160000"
_STATUSES: dict[str, Any] = {"A": "added", "D": "deleted", "R": "renamed"}


def compare(
    store: CheckpointGitTreeStore,
    first: str,
    now: str,
    access_rules: UserFileTransferDenylist,
    query: WorkspaceFilesQuery,
    out: WorkspaceFileDownloadBuffer,
    copied: bool,
) -> None:
    with ExitStack() as exits:
        view = CheckpointFileTreeReader(store, now, exits)
        unknown = [
            item
            for item in view.items.values()
            if item.kind is SnapshotMetadataEntryPrefix.LEFT_OUT
        ]
        left_out = {item.path: view.text(item, 100) for item in unknown}
        after = ordinary_files_tree(store, now, set())
        if query.since == "HEAD":
            folder_store, store = (
                store,
                exits.enter_context(closing(head_tree.history_store(store))),
            )
            before = head_tree.head(view, store)
            after = as_committed(store, view, before, after)
            withheld = withheld_changes.since_commit(folder_store, store, before, now)
        else:
            before = ordinary_files_tree(store, first, set())
            withheld = withheld_changes.since_snapshot(store, first, now, copied)

        # Both sides lose what may not be shown, so that not even a rename gives it away.
        hidden = dict(_hidden(store, before, after, access_rules))
        if gone := sorted({*hidden, *left_out, *(path for path, _, _ in withheld)}):
            before, after = store.write(before, gone), store.write(after, gone)
        pathspecs = [f":(literal){query.path}"] if query.path else []
        trees = "-M", before, after, "--", *pathspecs
        if query.wants == "diff":
            out.fill(
                out.masking(_output(store, "-p", *trees), access_rules.checkpoint_filter.masker)
            )
            return
        statuses, counts = (_fields(store, form, *trees) for form in ("--name-status", "--numstat"))
    changes = (change for change in _changes(statuses, counts) if change.path > query.after)
    page = sorted(changes, key=lambda change: change.path)
    worth_naming = {
        path: well_formed(why)
        for path, why in (hidden | left_out).items()
        if why != IGNORED
        and not (is_git_data(path) or access_rules.checkpoint_filter.name_holds_secret(path))
    }
    named = [
        ChangedFileWithHiddenContent(path=well_formed(path), status=status, reason=well_formed(why))
        for path, status, why in withheld
        if query.path in ("", *path_and_parents(path)) and not access_rules.withheld_reason(path)
    ]
    found = ChangeList(
        changes=page[:PAGE_SIZE],
        more=len(page) > PAGE_SIZE,
        left_out=left_out_sample(worth_naming),
        withheld=named[:PAGE_SIZE],
    )
    out.write(found.model_dump_json().encode())


def _hidden(
    store: CheckpointGitTreeStore, before: str, after: str, access_rules: UserFileTransferDenylist
) -> Iterator[tuple[str, str]]:
    """The changed paths that cannot be shown, each with the reason."""
    fields = _fields(store, "--raw", before, after)
    rows = [(path, head.split()) for head, path in zip(fields, fields, strict=False)]
    stdin = "".join(f"{words[2]}\n" for _, words in rows).encode()
    found = store.run("cat-file", "--batch-check", given=stdin).splitlines()
    for (path, (old_mode, *_)), old in zip(rows, found, strict=True):
        if why := access_rules.withheld_reason(path):
            yield path, why
        elif old_mode == SUBMODULE:
            yield path, "a submodule"
        # The file held a secret, or its content was not cloned.
        elif old_mode != ABSENT and old.endswith(b"missing"):
            yield path, "its earlier content is not recorded"


def _changes(statuses: Iterator[str], counts: Iterator[str]) -> Iterator[ChangedFileSummary]:
    for status in statuses:
        old = well_formed(next(statuses)) if status.startswith("R") else None
        more, fewer = (int(n) if n != "-" else None for n in next(counts).split("\t")[:2])
        if old:  # a rename's counts are followed by both its paths
            next(counts), next(counts)
        yield ChangedFileSummary(
            path=well_formed(next(statuses)),
            status=_STATUSES.get(status[0], "modified"),
            old_path=old,
            insertions=more,
            deletions=fewer,
        )


def _fields(store: CheckpointGitTreeStore, *arguments: str) -> Iterator[str]:
    whole = bytearray()
    for piece in _output(store, "-z", *arguments):
        whole += piece
        if len(whole) > LIST_BYTES:
            raise InvalidInputError("Too many files differ to be compared.")
    return iter(os.fsdecode(bytes(whole)).split("\0")[:-1])


def _output(store: CheckpointGitTreeStore, *arguments: str) -> Iterator[bytes]:
    with store.start("diff-tree", "-r", *arguments, seconds=DOWNLOAD_SECONDS) as (_, output):
        while piece := output.read(MIB):
            yield piece
