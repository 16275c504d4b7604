"""Reads what a conversation's checkpoints have recorded."""

from handrail._settings import load
from handrail_core.changes.diffs import open_checkpoints
from handrail_workspace.checkpoints import changes
from handrail_workspace.checkpoints.transfer import in_thread


async def recorded_patch(blobs, state):
    """Return the patch from the first checkpoint to the latest, whoever made the changes."""
    async with open_checkpoints(load(), blobs, state) as (store, first, latest):
        return (await in_thread(changes.patch, store, first, latest)).decode()
