"""Lists the paths that a sandbox needs to run Handrail's own Python with its packages.

They are programs and libraries only. A prefix may be a home or a project, so none is shown whole.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from handrail_runtime.backends.toolchains import make_containment_test

_MOST_LINKS = 40  # as many as Linux follows


def own_python(private: Sequence[Path], apart: Sequence[Path]) -> dict[Path, Path | None]:
    """Map each path to show read-only to its link's target, or to None if it is to be mounted.

    No path contains a folder of `private`, or lies within a folder of `apart`.
    """
    within = make_containment_test()
    return {
        path: target
        for path, target in _parts()
        if os.path.lexists(path)
        and not any(within(folder, path) for folder in private)
        and not any(within(path, folder) for folder in apart)
    }


@cache
def _parts() -> list[tuple[Path, Path | None]]:
    program = Path(os.path.realpath("/proc/self/exe"))
    found: dict[Path, Path | None] = dict.fromkeys(_links(Path(sys.executable)), program)
    for path in filter(os.path.exists, (program, *_libraries())):
        found |= dict.fromkeys((Path(os.path.normpath(path)), path.resolve()))
    return sorted(found.items())


def _libraries() -> Iterator[Path]:
    yield Path(sys.prefix, "pyvenv.cfg")
    yield Path(sysconfig.get_path("stdlib"))
    yield from map(Path, site.getsitepackages())
    if site.ENABLE_USER_SITE:
        yield Path(site.getusersitepackages())
    if Path(sys.base_prefix) != Path.home():
        yield from (Path(sys.base_prefix, name) for name in ("lib", "lib64"))


def _links(path: Path) -> Iterator[Path]:
    """Yield every path in the chain of links from an environment's `python` to the program."""
    for _ in range(_MOST_LINKS):
        folder = path.parent.resolve()
        yield from (path, folder / path.name)
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(folder / path.readlink()))
