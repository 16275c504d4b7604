"""Where a sandbox runs. A back end is one function from a `Site` to a `Plan`."""

from collections.abc import Callable
from pathlib import Path

from handrail_runtime.sandboxes import bwrap, docker, local
from handrail_runtime.sandboxes.plan import Plan, Site
from handrail_schemas.payloads import DEFAULT_WORKSPACE

BACK_ENDS: dict[str, Callable[[Site], Plan]] = {
    "bwrap": bwrap.plan,
    "docker": docker.plan,
    "local": local.plan,
}


def where_seen(sandbox: str, wanted: str, copy: Path) -> Path:
    """A copy of a workspace keeps the path that it had, if the back end can arrange that."""
    if sandbox == "local":
        return copy
    return Path(wanted if bwrap.can_show_at(wanted) else DEFAULT_WORKSPACE)
