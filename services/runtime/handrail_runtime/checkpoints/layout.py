"""Where each part of a folder stands in a snapshot's git tree. Pure, and a stored format.

Ordinary files are under `files/` by their own names, which makes that subtree the one to diff.
Under `meta/` is what a git tree cannot hold: `.git`, folders that may be empty, and the reason for
each path that was left out. There a name gets a first letter that says what it is.
"""

from enum import StrEnum

FILES, META = "files", "meta"
REGULAR, EXECUTABLE, LINK = "100644", "100755", "120000"


class Kind(StrEnum):
    FILE = "f"
    FOLDER = "d"
    LEFT_OUT = "x"


def is_history(path: str) -> bool:
    return "/.git/" in f"/{path.lower()}/"


def place(kind: Kind, path: str, mode: str = REGULAR) -> str:
    refused = is_history(path) or (mode == LINK and ".gitmodules" in path.lower())
    if kind is Kind.FILE and not refused:
        return f"{FILES}/{path}"
    *folders, name = path.split("/")
    return "/".join([META, *(f"_{folder}" for folder in folders), kind + name])


def places(path: str) -> list[str]:
    """Everywhere that the path, or anything under it, may stand."""
    *folders, name = path.split("/")
    inside = "/".join([META, *(f"_{folder}" for folder in folders)])
    ordinary = [] if is_history(path) else [f"{FILES}/{path}"]
    return ordinary + [f"{inside}/{letter}{name}" for letter in ("_", *Kind)]


def read(place: str) -> tuple[Kind, str]:
    """The inverse of `place`. Raises ValueError for what could lead out of a folder."""
    top, *names = place.split("/")
    kind = Kind.FILE
    if top == META and names:
        kind, names = Kind(names[-1][:1]), [name[1:] for name in names]
    if top not in (FILES, META) or not names or {"", ".", ".."} & set(names):
        raise ValueError(f"{place[:200]!r} is not a path in a snapshot")
    return kind, "/".join(names)
