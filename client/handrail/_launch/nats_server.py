"""The embedded nats-server: one for each data folder, shared by all who use that folder.

A process that finds the server missing starts it, whether at first use or after a crash. The
`keeper` script stops the server once its last user has gone.
"""

import fcntl
import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from handrail._launch.storage import keys
from handrail_common import programs
from handrail_common.files import replace_file
from handrail_common.locks import locked, open_lock, try_lock
from handrail_schemas.errors import HandrailError, one_line

LOG_TAIL_BYTES = 65_536
START_SECONDS = 120
STOP_SECONDS = 12

# Paths are relative to the server's folder, so that no name needs quoting. Without
# `sync_interval`, an acknowledged event would survive a crash but not a power cut.
_CONFIG = """\
listen: "127.0.0.1:-1"
ports_file_dir: "."
authorization {{ user: "handrail", password: "{password}" }}
jetstream {{
  store_dir: "."
  max_file_store: 1000000GB
  sync_interval: always
}}
"""


class EmbeddedNatsServer:
    """Starts, finds and leaves the nats-server of a data folder. All methods block."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / "nats"
        self._users: int | None = None
        self._keeper: subprocess.Popen[bytes] | None = None

    def url(self) -> str:
        """Register as a user, start the server if it is not running, and return its URL."""
        if self._users is None:
            self._users = open_lock(self._folder / "users.lock")
            fcntl.flock(self._users, fcntl.LOCK_SH)
        with locked(self._folder / "start.lock"):
            password = keys.load_or_create(self._home, "nats")
            deadline, started = time.monotonic() + START_SECONDS, False
            while time.monotonic() < deadline:
                if not self._running():
                    if started:
                        break
                    self._start(password)
                    started = True
                elif address := self._address():
                    url = f"nats://handrail:{password}@{address}"
                    if started:
                        replace_file(self._folder / "url", f"{url}\n".encode())
                    return url
                time.sleep(0.005)
        raise HandrailError(f"nats-server did not start: {self.last_error()}")

    def leave(self) -> None:
        """Unregister as a user. The last user waits until the server has stopped."""
        if (users := self._users) is None:
            return
        self._users = None
        # Only the keeper takes this lock exclusively, and only once every user has gone.
        last = try_lock(users) or not try_lock(users, fcntl.LOCK_SH)
        os.close(users)
        deadline = time.monotonic() + STOP_SECONDS
        while last and time.monotonic() < deadline:
            with locked(self._folder / "start.lock"):
                if not self._running():
                    break
            time.sleep(0.005)
        if last and self._keeper:
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(1)

    def last_error(self) -> str:
        log = self._folder / "log"
        lines = []
        with suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
            lines = file.read(LOG_TAIL_BYTES).decode(errors="replace").splitlines()
        errors = [line for line in lines if re.search(r"\[(ERR|FTL)\]", line)] or lines
        message = re.sub(r"^.*\[[A-Z]{3}\] ", "", errors[-1]) if errors else "it said nothing"
        return f"{one_line(message, 200).rstrip('.')}. See {log}."

    def _running(self) -> bool:
        lock = open_lock(self._folder / "server.lock")
        try:
            return not try_lock(lock)
        finally:
            os.close(lock)

    def _address(self) -> str | None:
        for file in self._folder.glob("*.ports"):
            with suppress(OSError, ValueError, LookupError):
                return str(json.loads(file.read_bytes())["nats"][0]).removeprefix("nats://")
        return None

    def _start(self, password: str) -> None:
        program = programs.find("nats-server", self._home)
        config = _CONFIG.format(password=password)
        replace_file(self._folder / "server.conf", config.encode())
        for stale in self._folder.glob("*.ports"):
            stale.unlink()
        if self._keeper:
            self._keeper.poll()
        lock = open_lock(self._folder / "server.lock")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            keeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py"))]
            with open(self._folder / "log", "wb") as log:
                self._keeper = subprocess.Popen(
                    [*keeper, "users.lock", str(lock), program, "-c", self._folder / "server.conf"],
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={
                        name: value for name, value in os.environ.items() if name.startswith("LD_")
                    },
                    pass_fds=[lock],
                    start_new_session=True,
                )
        finally:
            os.close(lock)
