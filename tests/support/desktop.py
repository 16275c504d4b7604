"""Fetches an editor and a desktop into .cache, for the tests' sandboxes."""

import os
import shutil
import subprocess

from handrail_common.locks import locked
from tests.support import CACHE
from tests.support.chromium import path_with_chromium
from tests.support.packages import cached, download

# Xvnc looks for xkbcomp in /usr/bin alone, so the copy here is made to look in the sandbox's /tmp.
LAUNCHERS = {
    "Xvnc": """\
export LD_LIBRARY_PATH=$(echo "$usr"/lib/*-linux-*) && ln -sfn "$usr/bin" /tmp/bin
exec "$usr/bin/Xtigervnc" -xkbdir "$(ls -d "$usr/share/X11/xkb" /usr/share/X11/xkb | head -1)" "$@"
""",
    "websockify": """\
PYTHONPATH=$usr/lib/python3/dist-packages exec /usr/bin/python3 -m websockify "$@"
""",
}


def path_with_editor():
    """Return a PATH that has openvscode-server on it.

    A conda environment cannot be moved, so it is created in its final place.
    """
    assert shutil.which("micromamba"), "Put micromamba on PATH, to fetch openvscode-server."
    prefix = CACHE / "editor"
    with locked(CACHE / "editor.lock"):
        if not (prefix / "bin/openvscode-server").exists():
            create = ["micromamba", "create", "-qy", "-r", CACHE / "mamba", "-p", prefix]
            subprocess.run([*create, "-c", "conda-forge", "openvscode-server=1.96"], check=True)
    return f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"


def path_with_desktop():
    """Return a PATH that has Xvnc, websockify and Chromium on it."""

    def install(folder):
        (folder / "bin").mkdir()  # on PATH, so that a sandbox shows the `lib` beside it
        for deb in download(folder, ["tigervnc-standalone-server", "websockify", "novnc"]):
            subprocess.run(["dpkg-deb", "-x", deb, folder / "lib"], check=True)
            deb.unlink()
        programs = folder / "lib/usr/bin"
        server = (programs / "Xtigervnc").read_bytes()
        (programs / "Xtigervnc").write_bytes(server.replace(b"/usr/bin\0", b"/tmp/bin\0"))
        for name, script in LAUNCHERS.items():
            (programs / name).write_text(f'#!/bin/sh\nusr=$(dirname "$0")/..\n{script}')
            (programs / name).chmod(0o755)

    folder = cached("desktop", install)
    return os.pathsep.join([str(folder / "bin"), path_with_chromium(), str(folder / "lib/usr/bin")])
