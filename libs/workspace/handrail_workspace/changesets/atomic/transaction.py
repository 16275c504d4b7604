"""Makes all of a set of changes in a folder or none, even if the process dies.

It does blocking I/O.

The journal names the phase:

    staging ─→ applying ─→ finished
       │           ↓
       │        undoing ─→ undone
       └─────────────────────↑

Recovery runs the same code as the first attempt, from the phase that the journal names. So an
interrupted transaction finishes, unless a file that it has yet to change was edited meanwhile.
Then it is rolled back. In both cases, what was written after the interruption stays.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from handrail_common.files import replace_file
from handrail_common.logger import logger
from handrail_schemas.errors import HandrailError, StateConflictError
from handrail_schemas.rpc.rewinds import name_some
from handrail_workspace.changesets.atomic import operations, staging
from handrail_workspace.changesets.atomic.journal import FolderTransactionJournal, open_journal
from handrail_workspace.changesets.atomic.operations import PathChangedSincePlanError
from handrail_workspace.changesets.path_state import PathChange, is_folder, on_disk, same_content
from handrail_workspace.checkpoints.layout import STAGING_PREFIX
from handrail_workspace.host_checks import folder_id

JOURNALS = "journals"
RESCUED = "rescued"


class FileConflictError(StateConflictError):
    """The changes would overwrite somebody's work in the folder, or cannot fit into it."""

    code = "conflict"


@dataclass(frozen=True)
class FolderTransactionCommitMarker:
    """A file in the data folder that is written if, and only if, the transaction finishes."""

    path: Path
    text: str


@contextmanager
def transaction(data: Path, root: Path, what: str) -> Iterator["FolderTransaction"]:
    """Lock a folder against other transactions, to plan changes and commit them.

    `root` is a real path. `what` names the operation in messages, such as "rewind".
    """
    try:
        with open_journal(data / JOURNALS / folder_id(root), wait=True) as journal:
            current = FolderTransaction(data, root, journal, what)
            current.recover()
            yield current
    except OSError as error:
        raise HandrailError(f"The {what} in {root} failed: {error.strerror}.") from None


def recover_all(data: Path) -> list[str]:
    """Finishes or rolls back the transactions of dead processes. Returns a sentence about each."""
    reports = []
    for path in (data / JOURNALS).glob("*"):
        try:
            with suppress(BlockingIOError), open_journal(path, wait=False) as journal:
                if not journal.record:
                    continue
                root = Path(journal.record["root"])
                # A folder that was moved is recovered by the next transaction in it.
                if folder_id(root) == path.name or (root / journal.record["staging"]).exists():
                    reports.append(FolderTransaction(data, root, journal, "").recover())
        except (OSError, ValueError, KeyError) as error:
            reports.append(f"The interrupted operation in {path} cannot be recovered: {error}.")
            logger.warning(reports[-1])
    return reports


class FolderTransaction:
    """Commits changes to a locked folder, and completes an interrupted commit from the journal."""

    def __init__(
        self, data: Path, root: Path, journal: FolderTransactionJournal, what: str
    ) -> None:
        self._data, self._root, self._journal, self._what = data, root, journal, what
        self._failure: PathChangedSincePlanError | OSError | None = None

    def commit(
        self,
        changes: Sequence[PathChange],
        read: staging.ContentReader,
        marker: FolderTransactionCommitMarker | None = None,
    ) -> None:
        """Makes the changes. Raises FileConflictError if a path no longer holds its `before`."""
        if not (steps := operations.in_order(self._root, changes)):
            if marker:
                write_completion_marker(marker)
            return
        folder, self._failure = staging.choose_folder(self._root, steps), None
        self._journal.write(phase="staging", root=str(self._root), staging=folder, what=self._what)
        try:
            staging.fill(self._root, folder, steps, read)
            self._journal.write(
                phase="applying",
                steps=[astuple(step) for step in steps],
                receipt=marker and [str(marker.path), marker.text],
            )
        except OSError as error:
            self._failure = error
        finally:
            finished, rescued = self._complete()
        if finished:
            if rescued:
                logger.warning(rescued.strip())
        elif isinstance(self._failure, OSError):
            raise HandrailError(
                f"Cannot write in {self._root}, so nothing was changed: "
                f"{self._failure.strerror}.{rescued}"
            )
        else:
            raise FileConflictError(
                f"Another program is writing {self._failure or folder} in {self._root}, so nothing "
                f"was changed. Try again when it has ended.{rescued}"
            )

    def recover(self) -> str:
        """Complete the transaction that the journal holds, if there is one, and say how."""
        if not self._journal.record:
            return ""
        subject = f"An interrupted {self._journal.record['what']} in {self._root}"
        abandoned = self._journal.record["phase"] in ("applying", "undoing") and not self._staged
        finished, rescued = self._complete()
        if abandoned:
            report = f"{subject} may be half done, because its staging folder was deleted."
        else:
            report = f"{subject} was {'finished' if finished else 'rolled back'}.{rescued}"
        logger.warning(report)
        return report

    @property
    def _staged(self) -> bool:
        return is_folder(on_disk(self._root, self._journal.record["staging"]))

    def _complete(self) -> tuple[bool, str]:
        """Runs the remaining phases. Returns whether it finished, and a note on rescued files."""
        journal, root = self._journal, self._root
        folder = journal.record["staging"]
        steps = [PathChange.from_fields(*fields) for fields in journal.record.get("steps", ())]
        if journal.record["phase"] == "applying" and self._staged:
            try:
                self._apply(steps, folder)
                journal.write(phase="finished")
            except (PathChangedSincePlanError, OSError) as error:
                self._failure = error
                journal.write(phase="undoing")
        if journal.record["phase"] == "undoing" and self._staged:
            for number, step in reversed(list(enumerate(steps))):
                # An original that cannot go back stays in its slot, and is rescued from there.
                with suppress(OSError):
                    operations.roll_back(root, step, f"{folder}/{number}")
            journal.write(phase="undone")
        finished, report = journal.record["phase"] == "finished", ""
        if finished and (marker := journal.record["receipt"]):
            write_completion_marker(FolderTransactionCommitMarker(Path(marker[0]), marker[1]))
        rescue_to = self._data / RESCUED / folder.rpartition(STAGING_PREFIX)[2]
        if self._staged and (paths := staging.remove(root, folder, steps, finished, rescue_to)):
            report = f" Another version of {name_some(paths)} is kept in {rescue_to}."
        journal.clear()
        return finished, report

    def _apply(self, steps: Sequence[PathChange], folder: str) -> None:
        for number, step in enumerate(steps):
            operations.apply_step(self._root, step, f"{folder}/{number}")
        # A program that had a file open before it was replaced still writes to the old one.
        replaced = {n: s for n, s in enumerate(steps) if s.before and operations.uses_slot(s)}
        for number in staging.open_for_writing(folder) if replaced else ():
            if number in replaced:
                raise PathChangedSincePlanError(replaced[number].path)
        for number, step in replaced.items():
            held = on_disk(self._root, f"{folder}/{number}")
            if not (same_content(held, step.before) or same_content(held, step.after)):
                raise PathChangedSincePlanError(step.path)


def write_completion_marker(marker: FolderTransactionCommitMarker) -> None:
    marker.path.parent.mkdir(mode=0o700, exist_ok=True)
    replace_file(marker.path, marker.text.encode(), sync=True)
