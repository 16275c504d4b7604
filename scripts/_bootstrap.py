"""Makes .venv from the pinned requirements, with nothing but Python. Used by the other scripts."""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def prepare(requirements):
    """Install a requirements file unless it is installed already. Return the interpreter's path."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Handrail needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    # pyproject.toml lists the source folders, which the environment refers to by path.
    inputs = (ROOT / requirements).read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(os.fsencode(ROOT) + inputs).hexdigest()
    stamp = VENV / f"{requirements}.installed"
    VENV.mkdir(exist_ok=True)
    with open(VENV / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"Installing {requirements} into .venv, once ...", file=sys.stderr)
            _install(requirements)
            stamp.write_text(wanted)
    return str(PYTHON)


def _install(requirements):
    import tomllib
    import venv

    if not PYTHON.exists():
        venv.create(VENV, symlinks=True)
    # The file lists every dependency. Left to resolve them, an old pip ignores the pin of a package
    # that another one needs with an extra, and fails as soon as that package has a newer release.
    install = [*_find_pip(), "install", "-qq", "--require-hashes", "--no-deps"]
    if subprocess.call([*install, "-r", ROOT / requirements], stdout=2):
        sys.exit(f"pip could not install {requirements}. Its own message is above.")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    site = next(VENV.glob("lib/python3*/site-packages"))
    (site / "handrail.pth").write_text("".join(f"{(ROOT / p).parent}\n" for p in packages))


def _find_pip():
    own, system = [PYTHON, "-m", "pip"], [sys.executable, "-m", "pip", "--python", PYTHON]
    if _works([*own, "--version"]) or _works([PYTHON, "-m", "ensurepip"]):
        return own
    if _works([*system, "--version"]):
        return system
    sys.exit("This Python came without pip. On Debian or Ubuntu: sudo apt install python3-venv")


def _works(command):
    return subprocess.run(command, capture_output=True).returncode == 0
