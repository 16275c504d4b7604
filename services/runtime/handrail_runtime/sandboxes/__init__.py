"""The kinds of sandbox. Each has one function that turns a `SandboxSpec` into a `LaunchPlan`."""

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
    """Return where a sandbox shows a workspace's copy: at the original path, if possible."""
    if sandbox == "local":
        return copy
    return Path(wanted if bwrap.can_show_at(wanted) else DEFAULT_WORKSPACE)
