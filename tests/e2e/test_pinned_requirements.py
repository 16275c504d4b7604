"""The scripts install exactly the pinned versions, whatever has been released since."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT


def write_wheel(folder, name, version, metadata):
    """Write a wheel that holds no code, and return the line that pins it."""
    path = folder / f"{name}-{version}-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}\n"


def test_a_newer_release_of_a_package_that_is_needed_with_an_extra_is_ignored(tmp_path):
    pins = write_wheel(tmp_path, "application", "1", "Requires-Dist: library[fast]>=1")
    pins += write_wheel(tmp_path, "library", "1", "Provides-Extra: fast")
    write_wheel(tmp_path, "library", "2", "Provides-Extra: fast")
    (tmp_path / "requirements.txt").write_text(pins)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    subprocess.run(
        [sys.executable, "-c", "import _bootstrap; _bootstrap.prepare('requirements.txt')"],
        cwd=tmp_path / "scripts",
        env=os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)},
        check=True,
    )

    installed = tmp_path.glob(".venv/lib/*/site-packages/library-*")
    assert [path.name for path in installed] == ["library-1.dist-info"]


def test_the_pinned_requirements_satisfy_each_other():
    """Nothing checks this during the installation, because pip is told to resolve nothing."""
    subprocess.run([sys.executable, "-m", "uv", "pip", "check", "-p", sys.executable], check=True)
