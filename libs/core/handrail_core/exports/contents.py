"""What writing and reading an export have in common."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path

from handrail_common import programs
from handrail_common.blob_protocols import BlobReaderProtocol
from handrail_common.disk_space import data_folder
from handrail_core.history import inherited_history
from handrail_schemas.events.artifacts import BlobKind, blobs_of_event
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore


async def blobs_of(blobs: BlobReaderProtocol, logs: Iterable[list[Event]]) -> dict[str, BlobKind]:
    """Return the blobs that the logs and their inherited history name, oldest first.

    Secrets are left out.
    """
    found = dict[str, BlobKind]()
    for events in logs:
        counted = [event for event in events if not event.void]
        created = content(counted[0]) if counted else None
        heritage = created.heritage if isinstance(created, ConversationCreatedPayload) else None
        for generation in (*await inherited_history.read_inherited_logs(blobs, heritage), counted):
            for event in generation:
                for name, kind in blobs_of_event(event).items():
                    # What an ancestor inherited is among `heritage`, under these names or others.
                    if kind != "history" or generation is counted:
                        found[name] = found.get(name, kind) if kind == "plain" else kind
    return {name: kind for name, kind in found.items() if kind != "secret"}


@contextmanager
def scratch_store(home: Path) -> Iterator[CheckpointGitTreeStore]:
    with data_folder(home):
        folder = tempfile.TemporaryDirectory(prefix="export-", dir=home)
    find_git = cache(partial(programs.find, "git", home))
    with folder as name, closing(CheckpointGitTreeStore(Path(name), find_git)) as store:
        yield store
