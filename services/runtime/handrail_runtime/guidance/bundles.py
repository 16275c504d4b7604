"""Finds the files that come with the user's own skills, so that a sandbox can mount them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from handrail_runtime.guidance.finding import SKILLS, Finder
from handrail_runtime.guidance.front_matter import Broken
from handrail_runtime.guidance.shelves import SKILL, Shelves
from handrail_schemas import limits
from handrail_schemas.payloads import Guidance


def bundles(shelves: Shelves, home: Path | None, guidance: Guidance | None) -> list[Path]:
    """Returns the real paths to mount. They are found afresh, so no event can choose them."""
    guides = guidance.guides if guidance else []
    sources = {guide.source for guide in guides if guide.source.startswith("/")}
    if not home or not sources:
        return []
    folders: list[Path] = []
    linked: list[Path] = []
    for path in islice(Finder(shelves).pages(home, SKILLS), limits.GUIDE_FILES):
        with suppress(Broken, OSError):
            if shelves.source(path) not in sources:
                continue
            folder = shelves.real(path.parent)
            if path.name.lower() != SKILL or _holds_home(folder, home):
                continue
            folders.append(folder)
            if (origin := shelves.real(path).parent) != folder:
                linked += _linked(shelves, folder, origin, home)
    return list(dict.fromkeys(folders + linked))[: limits.GUIDE_MOUNTS]


def _linked(shelves: Shelves, folder: Path, origin: Path, home: Path) -> Iterator[Path]:
    """Yields link targets beside the real SKILL.md, as some dotfile managers link each file."""
    inside = (Path(around, name) for around, *kinds in os.walk(folder) for name in chain(*kinds))
    for path in filter(Path.is_symlink, islice(inside, limits.GUIDE_FILES)):
        with suppress(Broken, OSError):
            real = shelves.real(path)
            if origin in real.parents and (
                path.name.lower() == SKILL or not _holds_home(origin, home)
            ):
                yield real


def _holds_home(folder: Path, home: Path) -> bool:
    return any(each.resolve().is_relative_to(folder) for each in (home, Path.home()))
