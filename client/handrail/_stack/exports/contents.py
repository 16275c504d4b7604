"""What writing and reading an export have in common."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path

from handrail._stack import programs
from handrail._stack.bus import data_folder
from handrail_bus import heritage
from handrail_runtime.checkpoints.store import Store
from handrail_schemas.artifacts import Sort, named_by
from handrail_schemas.events import Event, content
from handrail_schemas.payloads import Created


async def blobs_of(blobs: heritage.Readable, logs: Iterable[list[Event]]) -> dict[str, Sort]:
    """Return the blobs that the logs and their inherited history name, oldest first.

    Secrets are left out.
    """
    found = dict[str, Sort]()
    for events in logs:
        counted = [event for event in events if not event.void]
        created = content(counted[0]) if counted else None
        past = created.heritage if isinstance(created, Created) else None
        for generation in (*await heritage.inherited(blobs, past), counted):
            for event in generation:
                for name, sort in named_by(event).items():
                    # What an ancestor inherited is among `past`, under these names or others.
                    if sort != "history" or generation is counted:
                        found[name] = found.get(name, sort) if sort == "plain" else sort
    return {name: sort for name, sort in found.items() if sort != "secret"}


@contextmanager
def scratch_store(home: Path) -> Iterator[Store]:
    with data_folder(home):
        folder = tempfile.TemporaryDirectory(prefix="export-", dir=home)
    find_git = cache(partial(programs.find, "git", home))
    with folder as name, closing(Store(Path(name), find_git)) as store:
        yield store
