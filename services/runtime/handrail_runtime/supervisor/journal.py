"""Keeps each conversation's latest result, for a worker that asks after the sandbox is gone.

Losing an entry turns a real result into "unknown", never into a second run. So nothing is synced.
"""

import os
from contextlib import suppress
from pathlib import Path

from handrail_common.files import delete_old_files
from handrail_runtime.protocol import ObservationWithInlineImages

KEEP_SECONDS = 7 * 86_400


class LatestActionResultFileStore:
    """A folder with one file for each sandbox name, which holds its latest action's result."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def record(self, name: str, observation: ObservationWithInlineImages) -> None:
        with suppress(OSError):
            # Overwrite in place, because truncating first makes some file systems flush.
            descriptor = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT, 0o600)
            with open(descriptor, "wb") as file:
                file.write(observation.model_dump_json().encode())
                file.truncate()

    def result(self, name: str, action_id: str) -> ObservationWithInlineImages | None:
        with suppress(OSError, ValueError):
            observation = ObservationWithInlineImages.model_validate_json(
                (self._folder / name).read_bytes()
            )
            if observation.action_id == action_id:
                return observation
        return None

    def prune(self) -> None:
        delete_old_files(self._folder, KEEP_SECONDS)
