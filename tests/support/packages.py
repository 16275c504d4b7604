"""Programs that the tests need, fetched into .cache without changing the system."""

import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from handrail_common.locks import locked
from handrail_common.programs import private_apt
from tests.support import CACHE


def cached(name, make):
    """Return the cache folder `name`, calling `make` to fill it on first use.

    The folder gets its final name only when it is complete.
    """
    with locked(CACHE / f"{name}.lock"):
        if not (CACHE / name).exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                (staged := Path(work) / name).mkdir()
                make(staged)
                staged.rename(CACHE / name)
    return CACHE / name


def download(folder, packages, *options, suite=None):
    """Download Debian packages, and the dependencies that this system lacks, into `folder`."""
    with tempfile.TemporaryDirectory() as work:
        apt = [*private_apt(Path(work), suite), "-o=Debug::NoLocking=1", *options]
        fetch = ["-y", "--download-only", "--reinstall", "--no-install-recommends", "install"]
        subprocess.run([*apt, *fetch, *packages], check=True)
        return [Path(shutil.move(deb, folder)) for deb in Path(work).glob("cache/archives/*.deb")]


def from_debian(name, *packages):
    """Unpack Debian packages into the cache folder `name`, and return that folder."""

    def unpack(root):
        for deb in download(root, packages):
            subprocess.run(["dpkg-deb", "-x", deb, root], check=True)
            deb.unlink()

    return cached(name, unpack)


def compose():
    """Return the path of Docker Compose 2 or later.

    Debian 12 has only version 1, but Debian 13's build also runs there.
    """

    def unpack(root):
        old = platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm"
        with tempfile.TemporaryDirectory() as work:
            apt = private_apt(Path(work), "trixie" if old else None)
            subprocess.run([*apt, "download", "docker-compose"], cwd=work, check=True)
            subprocess.run(["dpkg-deb", "-x", next(Path(work).glob("*.deb")), root], check=True)

    if found := shutil.which("docker-compose"):
        as_plugin = subprocess.run([found, "docker-cli-plugin-metadata"], capture_output=True)
        if as_plugin.returncode == 0:
            return Path(found)
    return next(cached("compose", unpack).glob("usr/lib*/docker/cli-plugins/docker-compose"))


def from_conda(program, package):
    """Return the path of a single-file program, from PATH or else from conda-forge."""

    def install(folder):
        assert shutil.which("micromamba"), f"Put {program} on PATH, or micromamba to fetch it."
        with tempfile.TemporaryDirectory() as work:
            create = ["micromamba", "create", "-qy", "-r", work, "-p", f"{work}/env", "--no-deps"]
            subprocess.run([*create, "-c", "conda-forge", package], check=True)
            shutil.copy(f"{work}/env/bin/{program}", folder)

    return shutil.which(program) or str(cached(program, install) / program)
