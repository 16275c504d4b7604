"""Finds the files that have changed although their content cannot be shown. It blocks."""

from collections.abc import Iterator, Mapping
from typing import Literal

from handrail_runtime.checkpoints.store import Store
from handrail_runtime.checkpoints.versions import Versions
from handrail_schemas.snapshots import EMPTY_TREE, HOLDS_SECRET

Withheld = tuple[str, Literal["added", "modified", "deleted"], str]
"""A path, how it changed, and why it cannot be shown."""
Ids = Mapping[str, str | None]
"""The git blob id of each file that exists. None if its content is not known."""


def since_snapshot(store: Store, old: str, new: str) -> list[Withheld]:
    holders = _secret_holders(store, old) | _secret_holders(store, new)
    return list(_changed(holders, _ids(store, old), _ids(store, new))) if holders else []


def since_commit(store: Store, history: Store, committed: str, new: str) -> list[Withheld]:
    """`committed` is a commit's tree, which `history` has."""
    if not (holders := _secret_holders(store, new)):
        return []
    old = {each.place: each.new for each in history.differences(EMPTY_TREE, committed)}
    return list(_changed(holders, old, _ids(store, new)))


def _secret_holders(store: Store, tree: str) -> dict[str, str]:
    left_out = Versions(store).left_out(tree)
    return {path: why for path, why in left_out.items() if why.startswith(HOLDS_SECRET)}


def _ids(store: Store, tree: str) -> Ids:
    contents = Versions(store).read(tree)
    return dict.fromkeys(contents.unprotected) | {p: v.id for p, v in contents.paths.items()}


def _changed(reasons: Mapping[str, str], old: Ids, new: Ids) -> Iterator[Withheld]:
    """A file whose content is known on neither side cannot be said to have changed."""
    for path, why in sorted(reasons.items()):
        if path not in old:
            yield path, "added", why
        elif path not in new:
            if old[path]:  # otherwise this is a copy, which never had the file
                yield path, "deleted", why
        elif old[path] != new[path]:
            yield path, "modified", why
