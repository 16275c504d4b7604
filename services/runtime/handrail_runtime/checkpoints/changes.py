"""What differs between two snapshots, as a patch. It blocks."""

from contextlib import suppress
from pathlib import Path

from handrail_runtime.checkpoints.checkout import items
from handrail_runtime.checkpoints.layout import FILES, META, Kind
from handrail_runtime.checkpoints.store import GitFailed, Store
from handrail_schemas.errors import HandrailError
from handrail_schemas.snapshots import EMPTY_TREE


class Conflict(HandrailError):
    code = "conflict"


def patch(store: Store, old: str, new: str, stat: bool = False) -> bytes:
    """A file that one of the two left out has not been added or deleted: it is unknown."""
    hidden = {
        item.path
        for tree in (old, new)
        for item in items(store, tree)
        if item.kind is Kind.LEFT_OUT
    }
    before, after = (_files(store, tree, hidden) for tree in (old, new))
    form = ["--stat"] if stat else ["-p", "--binary"]
    return store.run("diff-tree", "-r", "-M", *form, before, after)


def apply(store: Store, changes: bytes, folder: Path) -> bool:
    """All of it or nothing. False if the folder has it already."""

    def attempt(*options: str) -> None:
        where = f"--work-tree={folder}"
        store.run(where, "apply", "--whitespace=nowarn", *options, given=changes, cwd=folder)

    try:
        attempt()
    except GitFailed as error:
        with suppress(GitFailed):
            attempt("--reverse", "--check")
            return False
        cause = str(error).replace("error: ", "").rstrip(".")
        raise Conflict(
            f"The changes do not fit {folder}, so nothing was changed: {cause}. "
            "Set your own edits of those files aside, or merge the patch by hand."
        ) from None
    return True


def _files(store: Store, tree: str, hidden: set[str]) -> str:
    tree = store.write(tree, [META, *(f"{FILES}/{path}" for path in sorted(hidden))])
    listed = store.run("ls-tree", tree, FILES).split()
    return listed[2].decode() if listed else EMPTY_TREE
