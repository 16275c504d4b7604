"""The changes of a conversation as git would commit them, for a pull request.

A checkpoint holds files as they are on disk. A commit holds them after the conversions that
`.gitattributes` asks for, such as that of line endings. git makes those here, in an empty
repository that defines no filter, so none of the workspace's programs runs.
"""

import posixpath
import tempfile
from collections.abc import Mapping
from pathlib import Path

from handrail_common.blob_protocols import BlobStoreProtocol
from handrail_core.changes import diffs
from handrail_core.changes.diffs import CheckpointLocationSettings
from handrail_schemas.errors import HandrailError
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.rpc.files import ChangedFileForPullRequestCommit
from handrail_workspace.checkpoints import changes
from handrail_workspace.checkpoints.checkout import GitTreeEntry
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.checkpoints.transfer import in_thread

LINK_MODE = "120000"


async def edits_to_commit(
    settings: CheckpointLocationSettings,
    blobs: BlobStoreProtocol,
    state: ConversationState,
    since: str | None,
) -> tuple[str, list[ChangedFileForPullRequestCommit]]:
    """Return the cloned commit, and the edits since that commit or since the snapshot `since`."""
    cloned, edits = await diffs.edits(settings, blobs, state, since)
    async with diffs.open_checkpoints(settings, blobs, state) as (store, first, latest):
        return cloned, await in_thread(_converted, store, first, latest, edits)


def _converted(
    store: CheckpointGitTreeStore,
    first: str,
    latest: str,
    edits: list[ChangedFileForPullRequestCommit],
) -> list[ChangedFileForPullRequestCommit]:
    now = changes.files(store, latest, set())
    for edit in edits:
        if "\ufffd" in edit.path and (edit.data is None or edit.path not in now):
            raise HandrailError(f"The name {edit.path} is not UTF-8, which GitHub's API needs.")
    rules = [
        item
        for path, item in now.items()
        if posixpath.basename(path) == ".gitattributes" and item.mode != LINK_MODE
    ]
    if not rules:
        return edits
    with tempfile.TemporaryDirectory(prefix="handrail-attributes-") as folder:
        converter = _GitAttributesConverter(
            store, Path(folder), rules, changes.files(store, first, set())
        )
        return list(map(converter.convert, edits))


class _GitAttributesConverter:
    """Applies the conversions of `.gitattributes` to edits, in a scratch repository."""

    def __init__(
        self,
        store: CheckpointGitTreeStore,
        folder: Path,
        rules: list[GitTreeEntry],
        cloned: Mapping[str, GitTreeEntry],
    ) -> None:
        self._store, self._folder, self._cloned = store, folder, cloned
        for item in rules:
            (file := folder / "files" / item.path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(store.run("cat-file", "blob", item.id))
        self._git("init", "--quiet", "--template=")

    def convert(self, edit: ChangedFileForPullRequestCommit) -> ChangedFileForPullRequestCommit:
        if edit.data is None or edit.mode == LINK_MODE:
            return edit
        listed = self._git("check-attr", "-z", "filter", "text", "eol", "--", edit.path)
        filter_, text, eol = listed.decode(errors="replace").split("\0")[2::3]
        if filter_ not in ("unspecified", "unset", "set"):
            # Without it, a commit could hold in the clear what the filter encrypts or strips.
            raise HandrailError(
                f"{edit.path} needs git's filter {filter_}, which Handrail does not run. "
                "Get the changes with `handrail diff`, and commit them yourself."
            )
        if text == "auto" and eol != "crlf" and self._was_committed_with_crlf(edit.path):
            return edit  # git leaves such a file as it is
        id = self._git("hash-object", "-w", "--stdin", f"--path={edit.path}", given=edit.data)
        return edit.model_copy(update={"data": self._git("cat-file", "blob", id.decode().strip())})

    def _was_committed_with_crlf(self, path: str) -> bool:
        item = self._cloned.get(path)
        return item is not None and b"\r\n" in self._store.run("cat-file", "blob", item.id)

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        git_options = [f"--git-dir={self._folder / 'git'}", f"--work-tree={self._folder / 'files'}"]
        return self._store.run(*git_options, *arguments, given=given, cwd=self._folder / "files")
