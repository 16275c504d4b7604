"""Runs `handrail` with a deliberate bug, to show that the chaos checker detects it.

The runtime runs a claimed action again when its sandbox is gone.
"""

from handrail._cli.app import main
from handrail_runtime.worker.handler import SandboxRuntimeWorkHandler

guarded = SandboxRuntimeWorkHandler._execute


async def unguarded(self, work):
    # Files that are on another host cannot be restored while the action is claimed.
    if (claim := work.action.claim) and self._locator.reachable:
        object.__setattr__(claim, "sandbox_id", (await self._provisioner.ready(work))[0])
    return await guarded(self, work)


if __name__ == "__main__":
    SandboxRuntimeWorkHandler._execute = unguarded
    main()
