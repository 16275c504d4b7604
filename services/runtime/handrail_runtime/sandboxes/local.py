"""No confinement: commands run as the user, with the user's files and network."""

import sys

from handrail_runtime.sandboxes.environment import clean_environment
from handrail_runtime.sandboxes.plan import Plan, Site


def plan(site: Site) -> Plan:
    return Plan(
        launcher=[],
        env=clean_environment(),
        workspace=str(site.workspace),
        control=str(site.folder),
        mark=site.fence.mark if site.fence else "",
        scratch=str(site.folder / "scratch"),
        own_python=sys.executable,
    )
