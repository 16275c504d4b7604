"""Runs Node.js, for the tests of clients in other languages."""

import os
import shutil
import subprocess

from tests.support.packages import cached

PACKAGES = ["nats@2.29.3", "@asyncapi/parser@3.6.6"]


def _install_node(folder):
    assert shutil.which("micromamba"), "Put npm on PATH, or micromamba to fetch it."
    create = ["micromamba", "create", "-qy", "-p", folder / "env", "-c", "conda-forge"]
    subprocess.run([*create, "nodejs=22"], check=True)


def _environment():
    own = "" if shutil.which("npm") else f"{cached('nodejs', _install_node)}/env/bin:"
    return os.environ | {"PATH": own + os.environ["PATH"]}


def npm(folder, *arguments):
    """Run npm in the folder, fetching Node.js if necessary."""
    subprocess.run(["npm", *map(str, arguments)], check=True, cwd=folder, env=_environment())


def _install(folder):
    npm(folder, "install", "--silent", "--ignore-scripts", "--no-audit", "--prefix=.", *PACKAGES)


def node(source, *arguments):
    """Run JavaScript source as a module that can import PACKAGES, and return its output."""
    folder = cached("node-" + "-".join(each.rpartition("@")[2] for each in PACKAGES), _install)
    done = subprocess.run(
        ["timeout", "90", "node", "--input-type=module", "-", *map(str, arguments)],
        input=source,
        cwd=folder,
        env=_environment(),
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
