"""Brings a snapshot's changes into a user's folder: all of them or none. It blocks.

A file that is as one of the earlier snapshots had it is replaced. One that the user has edited is
merged. Everything is worked out and written aside first, and then only renamed into place.
"""

import hashlib
import os
import shutil
import stat
import tempfile
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from handrail_runtime.checkpoints import changes
from handrail_runtime.checkpoints.checkout import Item
from handrail_runtime.checkpoints.layout import EXECUTABLE, LINK, REGULAR, is_history
from handrail_runtime.checkpoints.store import GitFailed, Store
from handrail_schemas.errors import HandrailError, one_line

Version = tuple[str, str] | None
"""A mode and a content id, or None for no file."""


class Conflict(HandrailError):
    code = "conflict"


@dataclass(frozen=True)
class Step:
    path: str
    verb: str
    staged: Path | None


def merge(store: Store, bases: Sequence[str], new: str, folder: Path) -> list[Step]:
    """`bases` are trees that the folder may have come from, the likeliest first."""
    unknown = changes.left_out(store, new)
    theirs, *earlier = (changes.files(store, tree, unknown) for tree in (new, *bases))
    differing = {
        path
        for base in earlier
        for path in base.keys() | theirs.keys()
        if _version(base.get(path)) != _version(theirs.get(path))
    }
    try:
        aside = Path(tempfile.mkdtemp(prefix=".handrail-", dir=folder))
    except OSError as error:
        raise _failed(folder, error) from None
    try:
        steps, clashes = [], []
        for number, path in enumerate(sorted(differing)):
            olds, staged = [base.get(path) for base in earlier], aside / str(number)
            try:
                verb = _work_out(store, folder, path, olds, theirs.get(path), staged)
            except (Conflict, GitFailed):
                clashes.append(path)
            else:
                steps += [Step(path, verb, staged if path in theirs else None)] if verb else []
        going = {step.path for step in steps if step.staged is None}
        clashes += [
            step.path for step in steps if step.staged and _blocked(folder, step.path, going)
        ]
        if clashes:
            named = one_line(", ".join(clashes[:10])) + " and others" * (len(clashes) > 10)
            raise Conflict(
                f"The changes do not fit what is at {named} in {folder}, so nothing was changed. "
                "Set your own edits there aside, or merge the patch by hand."
            )
    except BaseException as error:
        shutil.rmtree(aside)
        raise _failed(folder, error) if isinstance(error, OSError) else error from None
    _swap(folder, steps, aside)
    return steps


def _work_out(
    store: Store, folder: Path, path: str, olds: list[Item | None], new: Item | None, staged: Path
) -> str | None:
    """Write the path's new content to `staged`. Gives what is to be done, if anything."""
    visible = "".join(each for each in path if unicodedata.category(each) != "Cf")
    if is_history(visible):  # some file systems would take it for `.git`
        raise Conflict
    ours, old = _ours(folder, path), olds[0]
    if ours == _version(new):
        return None
    untouched = ours in map(_version, olds)
    if not untouched and _version(old) == _version(new):
        return None
    if new is None and untouched:
        return "deleted"
    if new is None or not (
        untouched or (ours and old and LINK not in (ours[0], old.mode, new.mode))
    ):
        raise Conflict
    data = store.run("cat-file", "blob", new.id)
    if new.mode == LINK:
        os.symlink(data[:4096].partition(b"\0")[0], staged)
        return "changed" if ours else "added"
    staged.write_bytes(data)
    executable = new.mode == EXECUTABLE
    if ours and old and not untouched:
        (base := staged.with_suffix(".base")).write_bytes(store.run("cat-file", "blob", old.id))
        if ours[1] not in (old.id, new.id):
            store.run("merge-file", "-q", str(staged), str(base), str(folder / path))
        executable = executable if old.mode != new.mode else ours[0] == EXECUTABLE
        if (ours[0] == EXECUTABLE) == executable and _id(staged.read_bytes()) == ours[1]:
            return None
    mode = stat.S_IMODE((folder / path if ours and ours[0] != LINK else staged).stat().st_mode)
    if executable != bool(mode & stat.S_IXUSR):
        mode = mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
    staged.chmod(mode)
    return "added" if not ours else "changed" if untouched else "merged"


def _ours(folder: Path, path: str) -> Version:
    if any((folder / outer).is_symlink() for outer in Path(path).parents[:-1]):
        return None
    if (here := folder / path).is_symlink():
        return LINK, _id(os.fsencode(os.readlink(here)))
    if not here.is_file():
        return None
    return EXECUTABLE if here.stat().st_mode & stat.S_IXUSR else REGULAR, _id(here.read_bytes())


def _blocked(folder: Path, path: str, going: set[str]) -> bool:
    """By a file or link where it needs a folder, or by a folder that will not be empty."""
    for outer in reversed(Path(path).parents[:-1]):
        if str(outer) in going:
            return False
        if (folder / outer).is_symlink() or (folder / outer).is_file():
            return True
    if (here := folder / path).is_symlink() or not here.is_dir():
        return False
    left = (each for each in here.rglob("*") if each.is_symlink() or not each.is_dir())
    return any(str(each.relative_to(folder)) not in going for each in left)


def _swap(folder: Path, steps: list[Step], aside: Path) -> None:
    renamed: list[tuple[Path, Path]] = []
    made: list[Path] = []

    def rename(source: Path, target: Path) -> None:
        source.rename(target)
        renamed.append((target, source))

    try:
        for number, step in enumerate(sorted(steps, key=lambda step: step.staged is not None)):
            # Another step may have just made a link that this file system spells the same.
            if any((folder / outer).is_symlink() for outer in Path(step.path).parents[:-1]):
                raise NotADirectoryError(0, "A link is in the way", step.path)
            if os.path.lexists(here := folder / step.path):
                rename(here, aside / f"{number}.was")
            if step.staged:
                made += [outer for outer in reversed(here.parents) if not outer.exists()]
                here.parent.mkdir(parents=True, exist_ok=True)
                rename(step.staged, here)
    except BaseException as error:
        for source, target in reversed(renamed):  # should this fail too, the originals stay aside
            if target in made:
                shutil.rmtree(target)
            source.rename(target)
        _remove_if_empty(made[::-1])
        shutil.rmtree(aside)
        raise _failed(folder, error) if isinstance(error, OSError) else error from None
    shutil.rmtree(aside)
    for step in steps:
        _remove_if_empty([folder / outer for outer in Path(step.path).parents[:-1]])


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _version(item: Item | None) -> Version:
    return (item.mode, item.id) if item else None


def _id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


def _failed(folder: Path, error: OSError) -> HandrailError:
    return HandrailError(f"Cannot write in {folder}, so nothing was changed: {error.strerror}.")
