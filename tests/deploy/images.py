"""Stand-ins for the official base images, made from Debian's packages.

The Python image holds a folder of Debian packages and one of wheels, and points apt and pip at
them. This lets the real Dockerfile build unchanged without a network.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from handrail_common import programs
from tests.support import ROOT, packages

RECIPES = Path(__file__).with_name("stand-ins")
NAMES = ("python", "nats", "postgres", "haproxy")
INSTALLED = "python3-venv,python-is-python3,haproxy,postgresql,busybox"
OFFERED = ("bash", "bubblewrap", "git", "tini")
# The deployments want 2.12.9 or later. On 2.10.27 a killed node may never catch up again.
NATS_SUITE = "forky"
REQUIREMENTS = (ROOT / "requirements.txt", ROOT / "requirements-postgres.txt")


def load(engine):
    """Build the stand-in images, and return the variables that make docker-compose.yml use them."""
    root = packages.cached(_cache_name("root", INSTALLED, *OFFERED), _make_root)
    wheels = packages.cached(
        _cache_name("wheels", *map(Path.read_text, REQUIREMENTS)), _fetch_wheels
    )
    engine.docker("import", root / "root.tar", "stand-in/root")
    context = shutil.copytree(RECIPES, engine.folder / "stand-ins")
    shutil.copytree(root / "debs", context / "debs")
    shutil.copytree(wheels, context / "wheels")
    server = packages.cached(_cache_name("nats", NATS_SUITE), _fetch_server)
    shutil.copy(server / "nats-server", context)
    for name in NAMES:
        engine.docker("build", "--target", name, "--tag", f"stand-in/{name}", context)
    return {f"{name.upper()}_IMAGE": f"stand-in/{name}" for name in NAMES}


def _cache_name(what, *contents):
    return f"stand-in-{what}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"


def _make_root(folder):
    tools = packages.from_debian("mmdebstrap", "mmdebstrap")
    status, debs = folder / "status", folder / "debs"
    with tempfile.TemporaryDirectory() as work:
        mirror = programs._mirror(Path(work))
    command = ["unshare", "--mount", tools / "usr/bin/mmdebstrap", "--quiet", "--variant=apt"]
    command += [f"--include={INSTALLED}", "--dpkgopt=force-unsafe-io"]
    command += [f"--customize-hook=download /var/lib/dpkg/status {status}"]
    subprocess.run([*command, "bookworm", folder / "root.tar", mirror], check=True)

    debs.mkdir()
    downloaded = packages.download(
        debs, OFFERED, f"-o=Dir::State::status={status}", suite="bookworm"
    )
    (debs / "Packages").write_text("\n".join(map(_index_entry, downloaded)))


def _index_entry(deb):
    fields = subprocess.run(["dpkg-deb", "-f", deb], capture_output=True, text=True, check=True)
    # apt would read a percent sign as an escape.
    deb = deb.rename(deb.with_name(deb.name.replace("%", "_")))
    digest, size = hashlib.sha256(deb.read_bytes()).hexdigest(), os.path.getsize(deb)
    return f"{fields.stdout}Filename: ./{deb.name}\nSize: {size}\nSHA256: {digest}\n"


def _fetch_server(folder):
    programs.unpack("nats-server", folder, NATS_SUITE)


def _fetch_wheels(folder):
    command = [sys.executable, "-m", "pip", "download", "-qq", "--require-hashes", "--no-deps"]
    command += ["--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
    subprocess.run([*command, *(f"--requirement={file}" for file in REQUIREMENTS)], check=True)
