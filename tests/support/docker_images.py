"""Images for the Docker sandbox, made from Debian's packages, in a private engine."""

import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

from handrail_common import programs
from tests.support import packages
from tests.support.docker_engine import PrivateDockerEngine

PATH = "ENV PATH=/usr/local/bin:/usr/bin:/bin"


def _debian(included, folder):
    tools = packages.from_debian("mmdebstrap", "mmdebstrap")
    with tempfile.TemporaryDirectory() as work:
        mirror = programs._mirror(Path(work))
    command = ["unshare", "--mount", tools / "usr/bin/mmdebstrap", "--quiet", "--variant=essential"]
    command += [f"--include={included}", "--dpkgopt=force-unsafe-io"]
    subprocess.run([*command, "bookworm", folder / "root.tar", mirror], check=True)


def _busybox(folder):
    """Build a root file system in which, as in Alpine, every program is a link to BusyBox."""
    root = packages.from_debian("busybox", "^busybox$", "^libc6$")
    program = next(root.glob("**/bin/busybox"))
    names = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout
    with tarfile.open(folder / "root.tar", "w") as archive:
        archive.add(program, "bin/busybox")
        for libraries in root.glob("lib*"):
            archive.add(libraries, libraries.name)
        for name in set(names.split()) - {"busybox"}:
            link = tarfile.TarInfo(f"usr/bin/{name}" if name != "sh" else "bin/sh")
            link.type, link.linkname = tarfile.SYMTYPE, "/bin/busybox"
            archive.addfile(link)


def _browser(folder):
    _debian("git,python-is-python3,chromium,fonts-dejavu-core,libatomic1", folder)
    pip = [sys.executable, "-m", "pip", "-qq", "install", "--only-binary=:all:"]
    pip += ["--python-version=3.11", f"playwright=={version('playwright')}"]
    with tempfile.TemporaryDirectory() as work, tarfile.open(folder / "root.tar", "a") as archive:
        subprocess.run([*pip, "--target", f"{work}/all"], check=True)
        for path in Path(work, "all").iterdir():
            archive.add(path, f"usr/local/lib/python3.11/dist-packages/{path.name}")


ROOTS = {
    "browser": _browser,
    "python": partial(_debian, "git,python-is-python3"),
    "debian": partial(_debian, "git"),
    "busybox": _busybox,
}
DERIVED = {
    "dash": "FROM python\nRUN rm /usr/bin/bash /usr/bin/setsid /usr/bin/perl",
    # This git ignores both variables, as the git of Debian 11 and Ubuntu 20.04 does.
    "old-git": """FROM debian
        RUN cd /usr/local/bin; echo 'unset GIT_CONFIG_SYSTEM GIT_CONFIG_COUNT' >git; \\
            echo 'exec /usr/bin/git "$@"' >>git; chmod +x git""",
}


def root_archive(name):
    """Return the path of an image's root file system archive, building it on first use."""
    return packages.cached(f"image-{name}", ROOTS[name]) / "root.tar"


class EngineWithImages(PrivateDockerEngine):
    """A private Docker engine that builds the test images on demand."""

    def image(self, name, recipe=None):
        """Build or import the image if the engine lacks it, and return its name."""
        if not self.docker("images", "--quiet", f"{name}:latest"):
            if recipe := recipe or DERIVED.get(name):
                self.image(recipe.split()[1])
                self.docker("build", "--network=none", "--tag", name, "-", input=recipe.encode())
            else:
                self.docker("import", "--change", PATH, root_archive(name), name)
        return name

    def containers(self):
        """Return the ids of all containers, including stopped ones."""
        return self.docker("ps", "--all", "--quiet").split()
