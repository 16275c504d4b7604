"""Finds nats-server, bubblewrap and git: on PATH, else from the distribution, without root.

apt is given folders of its own for lists and cache, so it checks signatures as usual and changes
nothing on the system.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from handrail_common.locks import locked
from handrail_schemas.errors import HandrailError, one_line

PACKAGES = {"nats-server": "nats-server", "bwrap": "bubblewrap", "git": "git"}
APT_SECONDS = 300
VERSION_SECONDS = 30
OLDEST_NATS_SERVER = (2, 10)
"""An older server cannot sync each write, so a power cut could lose acknowledged events."""

# Debian 12's nats-server is too old, and Debian 13's build runs there too.
_NEWER_SUITE = {("debian", "bookworm", "nats-server"): "trixie"}
_INSTALLERS = {
    "apt-get": "sudo apt install {package}",
    "dnf": "sudo dnf install {package}",
    "pacman": "sudo pacman -S {package}",
    "apk": "sudo apk add {package}",
    "brew": "brew install {package}",
}


class ProgramNotInstalledError(HandrailError):
    """A required program is not installed, and could not be fetched."""

    code = "missing_program"


def locate(name: str, home: Path, avoid: Path | None = None) -> str | None:
    """Return the first installed copy of a program that is recent enough."""
    return next(filter(_is_recent_enough, _installed_copies(name, home, avoid)), None)


def _is_recent_enough(program: str) -> bool:
    if Path(program).name != "nats-server":
        return True
    try:
        output = _run([program, "--version"], Path("/"), VERSION_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return False
    found = re.search(r"(\d+)\.(\d+)\.", output)
    return found is not None and tuple(map(int, found.groups())) >= OLDEST_NATS_SERVER


def _installed_copies(name: str, home: Path, avoid: Path | None) -> Iterator[str]:
    """Yield each copy of a program, in the order of PATH and then from `home`.

    The program will run unconfined, so folders where an agent may have written are skipped.
    """

    def sound(folder: Path) -> bool:
        project_folders = {".venv", "venv", "node_modules"} & set(folder.parts)
        inside = avoid and any(each.is_relative_to(avoid) for each in (folder, folder.resolve()))
        return folder.is_absolute() and not project_folders and not inside

    for folder in [*os.get_exec_path(), "/usr/sbin"]:
        if (found := shutil.which(name, path=folder)) and sound(Path(folder)):
            yield found
    if found := shutil.which(name, path=home / "bin"):
        yield found


def is_obtainable(name: str, home: Path) -> bool:
    return bool(locate(name, home)) or _can_unpack()


def _can_unpack() -> bool:
    return bool(shutil.which("apt-get") and shutil.which("dpkg-deb"))


def find(name: str, home: Path, avoid: Path | None = None) -> str:
    if found := locate(name, home, avoid):
        return found
    cause = ""
    if _can_unpack():
        with locked(home / "bin" / ".lock"):
            if found := locate(name, home, avoid):
                return found
            print(f"Unpacking {PACKAGES[name]} into {home / 'bin'}, once ...", file=sys.stderr)
            try:
                unpack(name, home / "bin", _newer_suite(name))
            except subprocess.SubprocessError as error:
                stderr = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
                last = stderr.rpartition("\n")[2] or str(error)
                cause = f", and could not be fetched ({one_line(last, 150)})"
            if found := locate(name, home, avoid):
                return found
    if unusable := next(_installed_copies(name, home, avoid), None):
        oldest = ".".join(map(str, OLDEST_NATS_SERVER))
        raise ProgramNotInstalledError(
            f"{unusable} is too old or broken. Version {oldest} or later is not installed{cause}. "
            "Put it on your PATH."
        )
    raise ProgramNotInstalledError(
        f"{name} is not installed{cause}. Install it: {install_line(name)}"
    )


def install_line(name: str) -> str:
    line = next((line for tool, line in _INSTALLERS.items() if shutil.which(tool)), None)
    return (line or _INSTALLERS["apt-get"]).format(package=PACKAGES[name])


def unpack(name: str, folder: Path, suite: str | None) -> str:
    """Put the program in `folder`. `suite` names a Debian release other than the system's."""
    with tempfile.TemporaryDirectory(prefix="handrail-apt-") as temporary:
        temporary_folder = Path(temporary)
        apt = private_apt(temporary_folder, suite)
        _run([*apt, "download", PACKAGES[name]], temporary_folder)
        _run(
            ["dpkg-deb", "-x", str(next(temporary_folder.glob("*.deb"))), "root"], temporary_folder
        )
        program = next(temporary_folder.glob(f"root/usr/*bin/{name}"))
        folder.mkdir(parents=True, exist_ok=True)
        staged = Path(shutil.copy(program, folder / f".{name}"))
        _run([str(staged), "--version"], temporary_folder)
        return str(staged.replace(folder / name))


def private_apt(temporary_folder: Path, suite: str | None = None) -> list[str]:
    """An apt-get command whose lists and cache, up to date, are in `temporary_folder`."""
    for part in ("lists/partial", "cache/archives/partial", "empty"):
        (temporary_folder / part).mkdir(parents=True, exist_ok=True)
    options = {
        "Dir::State::Lists": temporary_folder / "lists",
        "Dir::Cache": temporary_folder / "cache",
    }
    if suite:
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        source = f"deb [signed-by={keyring}] {_mirror(temporary_folder)} {suite} main\n"
        (temporary_folder / "sources.list").write_text(source)
        options["Dir::Etc::SourceList"] = temporary_folder / "sources.list"
        options["Dir::Etc::SourceParts"] = temporary_folder / "empty"
    # The system's hooks would refresh caches outside these folders.
    hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
    (temporary_folder / "apt.conf").write_text(
        "".join(f"#clear APT::Update::{h};\n" for h in hooks)
    )
    apt = ["apt-get", "-qq", f"-c={temporary_folder / 'apt.conf'}", "-o=Acquire::Languages=none"]
    apt += [f"-o={key}={value}" for key, value in options.items()]
    with suppress(subprocess.CalledProcessError):  # one broken source need not matter
        _run([*apt, "update"], temporary_folder)
    return apt


def _newer_suite(name: str) -> str | None:
    with suppress(OSError):
        system = platform.freedesktop_os_release()
        return _NEWER_SUITE.get((system["ID"], system.get("VERSION_CODENAME", ""), name))
    return None


def _mirror(temporary_folder: Path) -> str:
    """The mirror that the system itself uses for its release."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = _run([*listing, f"Release: {release}", "Component: main"], temporary_folder).split()
    if not mirrors:
        raise subprocess.SubprocessError("apt has no source for this release")
    return mirrors[0]


def _run(command: list[str], folder: Path, seconds: float = APT_SECONDS) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        timeout=seconds,
    )
    return done.stdout.decode(errors="replace")
