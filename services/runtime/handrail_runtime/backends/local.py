"""No confinement: commands run as the user, with the user's files and network."""

import sys

from handrail_runtime.backends.environment import clean_environment
from handrail_runtime.backends.plan import SandboxLaunchPlan, SandboxSpec


def plan(spec: SandboxSpec) -> SandboxLaunchPlan:
    return SandboxLaunchPlan(
        launcher=[],
        env=clean_environment(),
        workspace=str(spec.workspace),
        control=str(spec.folder),
        mark=spec.mount_policy.mark if spec.mount_policy else "",
        scratch=str(spec.folder / "scratch"),
        own_python=sys.executable,
    )
