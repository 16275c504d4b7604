"""Puts one uploaded file in a folder. It does blocking I/O."""

from pathlib import Path

from handrail_workspace.changesets import planner
from handrail_workspace.changesets.atomic.transaction import (
    FileConflictError,
    FolderTransactionCommitMarker,
    transaction,
    write_completion_marker,
)
from handrail_workspace.changesets.path_state import (
    UNKNOWN,
    PathChange,
    PathState,
    is_folder,
    same_content,
)
from handrail_workspace.changesets.planner import DiskFolderReader
from handrail_workspace.checkpoints.layout import blob_id


def place_file(data_folder: Path, root: Path, path: str, data: bytes, note: Path) -> None:
    """Writes the file. A file or link at the path is replaced, and a file keeps its mode.

    `note` remembers what the first attempt found there. So an attempt after a crash does not
    replace what somebody has written since.
    """
    with transaction(data_folder, root, "upload") as current:
        present = DiskFolderReader(root)
        found, new = present.get(path), PathState("file", blob_id(data))
        if found and found.kind == "file" and found.mode is not None:
            new = PathState("file", new.id, found.executable, found.mode & 0o777)
        if same_content(found, new):
            return
        if is_folder(found) or found == UNKNOWN:
            raise FileConflictError(
                f"{path} is a folder, or something else that cannot be replaced."
            )
        changes, clashes = planner.fit_to_folder([PathChange(path, found, new)], present)
        if clashes:
            raise FileConflictError(
                f"The way to {path} leads through a link or a file. No link is followed."
            )
        seen = found.id if found else ""
        if not note.exists():
            write_completion_marker(FolderTransactionCommitMarker(note, seen))
        elif note.read_text() != seen:
            raise FileConflictError(
                f"{path} was edited while the upload was interrupted. Upload it again."
            )
        current.commit(changes, lambda _: data)
