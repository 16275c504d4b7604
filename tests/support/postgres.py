"""A private PostgreSQL server on a Unix socket.

If PostgreSQL is not installed, Debian's packages are unpacked, which needs no root.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from handrail_common.locks import locked
from handrail_common.programs import private_apt
from handrail_schemas.formats.json_values import new_id
from tests.support import CACHE

INITDB = "usr/lib/postgresql/*/bin/initdb"


def unpack(root):
    """Unpack the server's package, and the dependencies that this system lacks, into `root`."""
    with locked(CACHE / "postgresql.lock"):
        debs = CACHE / "postgresql"
        if not any(debs.glob("cache/archives/postgresql_*.deb")):
            fetch = ["-y", "--download-only", "--reinstall", "--no-install-recommends", "install"]
            apt = [*private_apt(debs), "-o=Debug::NoLocking=1"]
            subprocess.run([*apt, *fetch, "postgresql", "^postgresql-[0-9]+$"], check=True)
    for deb in debs.glob("cache/archives/*.deb"):
        subprocess.run(["dpkg-deb", "-x", deb, root], check=True)
    return root


class Postgres:
    """Starts a server in a temporary folder on entry, and removes it on exit."""

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="postgres-")
        self._folder = Path(self._temporary.name)
        root = Path("/") if any(Path("/").glob(INITDB)) else unpack(self._folder / "root")
        self._programs = max(root.glob(INITDB)).parent
        libraries = ":".join(map(str, root.glob("usr/lib/*-linux-gnu")))
        self._how = {"cwd": self._folder, "env": {"LD_LIBRARY_PATH": libraries}}
        if os.getuid() == 0:  # it refuses to run as root
            os.chown(self._folder, 65534, 65534)
            self._how |= {"user": 65534, "group": 65534, "extra_groups": []}
        self._run(
            "initdb", "-D", "data", "-U", "handrail", "-A", "trust", "-E", "UTF8", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._temporary.cleanup()

    def start(self):
        options = f"-c listen_addresses= -k {self._folder}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """Stop the server immediately, as in a crash."""
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        """Create an empty database, and return its URL."""
        import psycopg

        name = f"test_{new_id()}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://handrail@/{name}?host={self._folder}"

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._how,
        )
