"""What differs between two snapshots. It blocks.

A path that the newer one left out has not been deleted: it is unknown.
"""

from handrail_runtime.checkpoints.checkout import Item, items
from handrail_runtime.checkpoints.layout import FILES, META, Kind, is_history
from handrail_runtime.checkpoints.store import Store
from handrail_schemas.snapshots import EMPTY_TREE


def patch(store: Store, old: str, new: str, stat: bool = False) -> bytes:
    before, after = ordinary(store, old, left_out(store, new)), ordinary(store, new, set())
    form = ["--stat"] if stat else ["-p", "--binary"]
    return store.run("diff-tree", "-r", "-M", *form, before, after)


def left_out(store: Store, tree: str) -> set[str]:
    return {item.path for item in items(store, tree) if item.kind is Kind.LEFT_OUT}


def files(store: Store, tree: str, but: set[str]) -> dict[str, Item]:
    """The ordinary files, other than those at or under some paths."""

    def excepted(path: str) -> bool:
        return path in but or ("/" in path and excepted(path.rpartition("/")[0]))

    found = (item for item in items(store, tree) if item.kind is Kind.FILE)
    return {item.path: item for item in found if not (is_history(item.path) or excepted(item.path))}


def ordinary(store: Store, tree: str, hidden: set[str]) -> str:
    tree = store.write(tree, [META, *(f"{FILES}/{path}" for path in sorted(hidden))])
    listed = store.run("ls-tree", tree, FILES).split()
    return listed[2].decode() if listed else EMPTY_TREE
