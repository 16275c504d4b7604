"""Where a sandbox runs. A back end is one function from a `Site` to a `Plan`."""

from collections.abc import Callable

from handrail_runtime.sandboxes import bwrap, local
from handrail_runtime.sandboxes.plan import Plan, Site

BACK_ENDS: dict[str, Callable[[Site], Plan]] = {"bwrap": bwrap.plan, "local": local.plan}
