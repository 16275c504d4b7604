"""Makes an export."""

from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from handrail._stack.exports.container import VERSION, About, Writer
from handrail._stack.exports.contents import blobs_of, scratch_store
from handrail_bus.attesting import judge
from handrail_bus.conversations import Conversations
from handrail_runtime.checkpoints import shipping
from handrail_runtime.checkpoints.shipping import in_thread
from handrail_schemas import __version__, chain
from handrail_schemas.errors import HandrailError, Invalid
from handrail_schemas.events import Event
from handrail_schemas.limits import EXPORT_SNAPSHOTS
from handrail_schemas.state import State


async def export(source: Conversations, conversation: str, home: Path, file: IO[bytes]) -> None:
    with closing(Writer(file)) as writer:
        logs = dict[str, list[Event]]()
        # A conversation at work may have begun a sub-agent by the time that its log is read.
        while family := [
            id for id in await source.family(await source.load(conversation)) if id not in logs
        ]:
            logs |= {id: await _add_log(source, id, writer) for id in family}
        named, missing = await blobs_of(source.blobs, logs.values()), []
        if len(wanted := [n for n, sort in named.items() if sort == "snapshot"]) > EXPORT_SNAPSHOTS:
            raise Invalid(f"The conversation has over {EXPORT_SNAPSHOTS:,} checkpoints.")
        for name in named:
            if (data := await source.blobs.get(name)) is None:
                missing.append(name)
            else:
                await in_thread(writer.blob, data)
        snapshots = await _add_files(source, wanted, home, writer)
        about = About(
            format=VERSION,
            release=__version__,
            made_at=datetime.now(UTC),
            conversations=list(logs),
            missing=list(dict.fromkeys(missing + [n for n in wanted if n not in snapshots])),
            snapshots=snapshots,
        )
        writer.end(about)


async def _add_log(source: Conversations, id: str, writer: Writer) -> list[Event]:
    """Write the signed part of a log, which covers at least the events present at the call."""
    said = await source.attested(id)
    events = [event async for event in source.read(State(id)) if event.seq <= said.position]
    entries = await in_thread(list, map(chain.entry, events))
    found = await in_thread(judge, id, {"stream": (entries, said.position)}, said.heads, (), ())
    if found.fault:
        raise HandrailError(f"{found.fault} No export can vouch for it. See `handrail verify`.")
    await in_thread(writer.lines, f"{id}/events.jsonl", events)
    await in_thread(writer.lines, f"{id}/heads.jsonl", said.heads)
    return events


async def _add_files(
    source: Conversations, snapshots: list[str], home: Path, writer: Writer
) -> dict[str, str]:
    """Repack the snapshots, because one may build on those of other conversations in its folder."""
    anew, links = dict[str, str](), shipping.Chain()
    with scratch_store(home) as store:
        for name in snapshots:
            with suppress(shipping.Missing):
                old = (await shipping.fetch(store, source.blobs, name))[-1].manifest
                links = await shipping.ship(store, _Into(writer), links, old.tree, old.ignore)
                anew[name] = links[-1].snapshot
    return anew


class _Into:
    """Writes blobs to an export, through the interface of a blob store."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    async def put(self, data: bytes) -> str:
        return await in_thread(self._writer.blob, data)
