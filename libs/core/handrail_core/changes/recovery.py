"""Completes the operations on a user's folder that a killed process left half done."""

from pathlib import Path

from handrail_common.tasks import run_in_thread


async def recover(home: Path) -> list[str]:
    """Return a sentence about each recovered operation. With none, this lists just one folder."""
    if not any((home / "journals").glob("*")):
        return []
    from handrail_workspace.changesets.atomic.transaction import recover_all

    return await run_in_thread(lambda: recover_all(home))
