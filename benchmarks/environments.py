"""A virtual environment for each contender, with its bytecode compiled as it is installed."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks import ROOT, BenchmarkError

OPENHANDS_PINS = tuple(f"openhands-{part}==1.58.2" for part in ("sdk", "tools", "agent-server"))
MINI_PINS = ("mini-swe-agent==2.4.6",)

_UV = (sys.executable, "-m", "uv", "--quiet")
_OWN_PYTHON = os.path.realpath(sys.executable)


class Environments:
    """Creates each contender's virtual environment when it is first needed."""

    def __init__(self, cache: Path, peer_python: str | None) -> None:
        self._cache = cache
        self._peer_python = peer_python
        self._ready: dict[str, Path] = {}

    def prepare(self, package: str) -> Path:
        """Install the package if necessary, and return its environment's bin folder."""
        makers = {"handrail": _handrail, "openhands-sdk": self._openhands, "mini-swe-agent": _mini}
        if package not in self._ready:
            makers[package](self._cache / package)
            self._ready[package] = self._cache / package / "bin"
        return self._ready[package]

    def _openhands(self, folder: Path) -> None:
        if not shutil.which("tmux"):
            raise BenchmarkError("OpenHands needs tmux. Install it, or leave it out with --only.")
        _create(folder, _python_312(self._peer_python, folder), "\n".join(OPENHANDS_PINS))


def _mini(folder: Path) -> None:
    _create(folder, _OWN_PYTHON, "\n".join(MINI_PINS))


def _handrail(folder: Path) -> None:
    _create(folder, _OWN_PYTHON, (ROOT / "requirements.txt").read_text())
    print("Building and installing Handrail's wheel", file=sys.stderr)
    with tempfile.TemporaryDirectory() as wheels:
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels]
        _run("build the wheel", *build)
        _install(folder, "--no-deps", "--reinstall", "--no-cache", *Path(wheels).glob("*.whl"))


def _create(folder: Path, python: str, requirements: str) -> None:
    """Create an environment, unless one exists with the same interpreter and requirements."""
    wanted = hashlib.sha256(f"{folder}\n{python}\n{requirements}".encode()).hexdigest()
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if folder.exists() and not (folder / "pyvenv.cfg").exists():
        raise BenchmarkError(f"{folder} is in the way. Remove it, or choose another --cache.")
    print(f"Installing into {folder}, once", file=sys.stderr)
    _run(f"create {folder}", *_UV, "venv", "--clear", "--no-project", "--python", python, folder)
    (folder / "requirements.txt").write_text(requirements)
    _install(folder, "-r", folder / "requirements.txt")
    stamp.write_text(wanted)


def _install(folder: Path, *what: str | Path) -> None:
    # Copy the files, since pages shared with another environment would lower the measured PSS.
    flags = ["--python", str(folder), "--compile-bytecode", "--link-mode", "copy"]
    _run(f"install into {folder}", *_UV, "pip", "install", *flags, *what)


def _python_312(given: str | None, folder: Path) -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    search = [*_UV, "python", "find", "--system", "--no-project", "--no-python-downloads", "3.12"]
    candidates: list[str | Path] = (
        [os.path.expanduser(given)]
        if given
        else [
            folder / "bin/python",
            _output_of(*search),
            *sorted(pyenv.glob("versions/3.12*/bin/python")),
        ]
    )
    probe = "import sys; sys.version_info[:2] == (3, 12) and print(sys.executable)"
    for candidate in candidates:
        if found := _output_of(candidate, "-c", probe):
            return os.path.realpath(found)
    cause = f"{given} is not that" if given else "none was found"
    raise BenchmarkError(
        f"OpenHands needs Python 3.12, and {cause}. "
        "Name one with --peer-python, or leave OpenHands out with --only."
    )


def _output_of(*command: str | Path) -> str:
    """Return a command's output, or an empty string if it fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return ""


def _run(purpose: str, *command: str | Path) -> None:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"Could not {purpose}:\n{done.stderr.strip()}")
