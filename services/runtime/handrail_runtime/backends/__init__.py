"""The kinds of sandbox. Each has one function from a `SandboxSpec` to a `SandboxLaunchPlan`."""

from collections.abc import Callable
from pathlib import Path

from handrail_runtime.backends import bwrap, docker, local
from handrail_runtime.backends.plan import SandboxLaunchPlan, SandboxSpec
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE

BACKENDS: dict[str, Callable[[SandboxSpec], SandboxLaunchPlan]] = {
    "bwrap": bwrap.plan,
    "docker": docker.plan,
    "local": local.plan,
}


def path_in_sandbox(sandbox: str, wanted: str, copy: Path) -> Path:
    """Return where a sandbox shows a workspace's copy: at the original path, if possible."""
    if sandbox == "local":
        return copy
    return Path(wanted if bwrap.can_show_at(wanted) else DEFAULT_WORKSPACE)
