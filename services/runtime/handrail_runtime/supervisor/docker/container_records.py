"""Records each container before it is made, so that the next supervisor can remove any orphan.

Most containers need no such help: they end when their stdin closes, and the engine removes them.
The ledger is for a container that was made and never started, or whose first process was frozen.
"""

import time
from contextlib import suppress
from pathlib import Path

from handrail_runtime.backends import docker
from handrail_runtime.backends.engine import DockerEngineError, docker_client
from handrail_runtime.backends.plan import ContainerSpec

LABEL = "handrail.sandbox"
KEEP_SECONDS = 30 * 86_400


def record_container(container: ContainerSpec, token: str) -> Path:
    entry = Path(container.ledger, token)
    entry.parent.mkdir(exist_ok=True)
    entry.write_text(f"{container.api_version} {container.engine}", encoding="utf-8")
    return entry


def entries(data: Path) -> list[Path]:
    return list(docker.container_records_folder(data).glob("*"))


def sweep(entries: list[Path]) -> None:
    """Remove the entries and their containers. If an engine does not answer, keep its entry."""
    for entry in entries:
        with suppress(OSError):
            try:
                _remove(entry)
            except DockerEngineError:
                if entry.stat().st_mtime > time.time() - KEEP_SECONDS:
                    continue
            entry.unlink()


def _remove(entry: Path) -> None:
    from docker.errors import APIError, NotFound

    version, _, address = entry.read_text("utf-8").partition(" ")
    if not address:  # the entry was never fully written, so no container was made
        return
    with docker_client(address, version) as api:
        for found in api.containers(all=True, filters={"label": f"{LABEL}={entry.name}"}):
            with suppress(NotFound):
                try:
                    api.remove_container(found, v=True, force=True)
                except APIError as error:
                    if error.status_code != 409:  # 409 means that the engine is already removing it
                        raise
                    api.wait(found, api.timeout, "removed")
