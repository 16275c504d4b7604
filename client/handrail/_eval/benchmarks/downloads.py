"""Downloads Python packages with the user's own pip, and so from the index that pip is set to."""

import importlib.util
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from handrail_common.locks import locked
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.limits import CLONE_SECONDS


def fetch_release(cache: Path, requirement: str, sha256: str, source: bool = False) -> Path:
    """Return a folder with the files of a wheel or a source package. pip checks the digest."""
    folder = cache / sha256
    with locked(cache / f"{sha256}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as temporary_folder:
                archive = _download(Path(temporary_folder), requirement, sha256, source)
                _unpack(archive, Path(temporary_folder, "files")).rename(folder)
    return folder


def _download(temporary_folder: Path, requirement: str, sha256: str, source: bool) -> Path:
    (pin := temporary_folder / "pin.txt").write_text(f"{requirement} --hash=sha256:{sha256}\n")
    form = f"--{'no' if source else 'only'}-binary={requirement.partition('==')[0]}"
    command = [*_pip(), "download", "-qq", "--no-input", "--no-deps", form, "-r", str(pin)]
    done = subprocess.run(
        [*command, "-d", str(temporary_folder / "got")],
        input=b"",
        capture_output=True,
        timeout=CLONE_SECONDS,
    )
    if done.returncode:
        stderr = one_line(done.stderr.decode(errors="replace").replace("ERROR: ", ""))
        raise HandrailError(f"pip could not fetch {requirement}: {stderr}")
    return next((temporary_folder / "got").iterdir())


def _pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    if found := shutil.which("pip3") or shutil.which("pip"):
        return [found]
    raise HandrailError("This benchmark is fetched with pip, which is not on PATH. Install it.")


def _unpack(archive: Path, folder: Path) -> Path:
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            wheel.extractall(folder)
        return folder
    with tarfile.open(archive) as package:
        for entry in package:  # plain files only, without their owners
            if entry.isfile() and (content := package.extractfile(entry)):
                (path := folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
    return next(folder.iterdir())
