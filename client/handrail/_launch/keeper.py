"""Runs nats-server until its last user has gone, even if that user was killed.

    keeper.py USERS_LOCK SERVER_LOCK_FD COMMAND...

Each user holds a shared lock on USERS_LOCK, so getting it exclusively means that none is left.
The server inherits SERVER_LOCK_FD, so no second server can start on its store while it lives.
Run as a bare script, with only the standard library.
"""

import fcntl
import signal
import subprocess
import sys
import threading


def main(users_lock: str, server_lock: str, *command: str) -> int:
    server = subprocess.Popen(command, pass_fds=[int(server_lock)])
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())

    def stop_when_unused() -> None:
        with open(users_lock) as users:
            fcntl.flock(users, fcntl.LOCK_EX)
            server.terminate()
            threading.Event().wait(10)  # keeps newcomers out until this process exits
            server.kill()

    threading.Thread(target=stop_when_unused, daemon=True).start()
    return server.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
