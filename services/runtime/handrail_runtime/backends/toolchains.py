"""Finds the compilers and interpreters that the user installed outside the system's folders."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from handrail_runtime.backends.environment import TOOLCHAIN_VARIABLES

# The list omits ~/.cargo, ~/.m2 and every other folder that keeps a token beside its programs.
IN_HOME = """
    .asdf .bun/bin .cargo/bin .cargo/git .cargo/registry .deno/bin .ghcup .local/lib
    .local/pipx/venvs .local/share/fnm .local/share/mise .local/share/pipx/venvs
    .local/share/uv/python .local/share/uv/tools .m2/repository .nvm .pyenv .rbenv .rustup
    .sdkman/candidates .volta go/pkg/mod .cache/ms-playwright
""".split()  # noqa: SIM905
# The whole of `share` is not listed, because ~/.local/share holds the user's data.
BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share/openvscode-server", "share/novnc")


def toolchains(env: Mapping[str, str], home: Path, workspace: Path) -> set[Path]:
    """List folders to show read-only. The workspace is not consulted: the agent writes there."""
    within, found = make_containment_test(), {home / name for name in IN_HOME}
    found |= {Path(env[name]) for name in TOOLCHAIN_VARIABLES if name in env}
    for entry in map(Path, env["PATH"].split(os.pathsep)):
        if entry.is_absolute() and not within(entry, workspace):
            with suppress(OSError):
                found.update(_installation(entry, home))
    return {
        Path(os.path.normpath(folder))
        for folder in found
        if folder.is_absolute()
        and os.path.isdir(folder)
        and not within(folder, workspace)
        and not within(home, folder)
    }


def _installation(programs: Path, home: Path) -> Iterator[Path]:
    yield programs
    prefix = programs.parent
    if programs.name != "bin":
        return
    if (prefix / "pyvenv.cfg").is_file():
        yield prefix
        if not (base := (programs / "python").resolve().parent).is_relative_to(prefix):
            yield base
            prefix = base.parent
    if prefix != home:
        yield from (prefix / name for name in BESIDE_BIN)


def make_containment_test() -> Callable[[Path, Path], bool]:
    """Return a test of whether one path is within another. It resolves each path only once."""

    @cache
    def real(path: str) -> str:
        return os.path.join(os.path.realpath(path), "")

    def within(inner: Path, outer: Path) -> bool:
        parent = real(str(outer))
        return f"{inner}/".startswith(parent) or real(str(inner)).startswith(parent)

    return within
