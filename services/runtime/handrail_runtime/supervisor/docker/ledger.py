"""Notes each container before it is made, so that one whose supervisor died is removed by the next.

Most need no such help: a container ends with its stdin, and the engine removes it. This is for
one that was made and never started, or whose first process was frozen.
"""

import time
from contextlib import suppress
from pathlib import Path

from handrail_runtime.sandboxes import docker
from handrail_runtime.sandboxes.engine import EngineFailed, calling
from handrail_runtime.sandboxes.plan import Container

LABEL = "handrail.sandbox"
KEEP_SECONDS = 30 * 86_400


def note(container: Container, token: str) -> Path:
    entry = Path(container.ledger, token)
    entry.parent.mkdir(exist_ok=True)
    entry.write_text(f"{container.api_version} {container.engine}", encoding="utf-8")
    return entry


def entries(data: Path) -> list[Path]:
    return list(docker.ledger(data).glob("*"))


def sweep(entries: list[Path]) -> None:
    """An entry stays for as long as its engine does not answer."""
    for entry in entries:
        with suppress(OSError):
            try:
                _remove(entry)
            except EngineFailed:
                if entry.stat().st_mtime > time.time() - KEEP_SECONDS:
                    continue
            entry.unlink()


def _remove(entry: Path) -> None:
    from docker.errors import APIError, NotFound

    version, _, address = entry.read_text("utf-8").partition(" ")
    if not address:  # it was never written whole, so nothing was made
        return
    with calling(address, version) as api:
        for found in api.containers(all=True, filters={"label": f"{LABEL}={entry.name}"}):
            with suppress(NotFound):
                try:
                    api.remove_container(found, v=True, force=True)
                except APIError as error:
                    if error.status_code != 409:  # or else the engine is at it already
                        raise
                    api.wait(found, api.timeout, "removed")
