"""Makes an export."""

from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from handrail_core.attestation import verify_chain
from handrail_core.conversations import ConversationStore
from handrail_core.exports.contents import blobs_of, scratch_store
from handrail_core.exports.zip_format import VERSION, ExportManifest, ExportZipWriter
from handrail_core.retention.deletions import read_visible
from handrail_schemas import __version__
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.events import hash_chain
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.limits import EXPORT_SNAPSHOTS
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.transfer import in_thread


async def export(source: ConversationStore, conversation: str, home: Path, file: IO[bytes]) -> None:
    with closing(ExportZipWriter(file)) as writer:
        logs = dict[str, list[Event]]()
        # A conversation at work may have begun a sub-agent by the time that its log is read.
        while family := [
            id
            for id in await source.with_descendants(await source.load(conversation))
            if id not in logs
        ]:
            logs |= {id: await _add_log(source, id, writer) for id in family}
        named, missing = await blobs_of(source.blobs, logs.values()), []
        if len(wanted := [n for n, kind in named.items() if kind == "snapshot"]) > EXPORT_SNAPSHOTS:
            raise InvalidInputError(f"The conversation has over {EXPORT_SNAPSHOTS:,} checkpoints.")
        for name in named:
            if (data := await source.blobs.get(name)) is None:
                missing.append(name)
            else:
                await in_thread(writer.blob, data)
        snapshots = await _add_files(source, wanted, home, writer)
        manifest = ExportManifest(
            format=VERSION,
            release=__version__,
            made_at=datetime.now(UTC),
            conversations=list(logs),
            missing=list(dict.fromkeys(missing + [n for n in wanted if n not in snapshots])),
            snapshots=snapshots,
        )
        writer.end(manifest)


async def _add_log(source: ConversationStore, id: str, writer: ExportZipWriter) -> list[Event]:
    """Write the signed part of a log, which covers at least the events present at the call."""
    signed_heads = await source.fetch_signed_heads(id)
    visible = read_visible(source.log, ConversationState(id))
    events = [event async for event in visible if event.seq <= signed_heads.position]
    entries = await in_thread(list, map(hash_chain.entry, events))
    found = await in_thread(
        verify_chain, id, {"stream": (entries, signed_heads.position)}, signed_heads.heads, (), ()
    )
    if found.fault:
        raise HandrailError(f"{found.fault} No export can vouch for it. See `handrail verify`.")
    await in_thread(writer.lines, f"{id}/events.jsonl", events)
    await in_thread(writer.lines, f"{id}/heads.jsonl", signed_heads.heads)
    return events


async def _add_files(
    source: ConversationStore, snapshots: list[str], home: Path, writer: ExportZipWriter
) -> dict[str, str]:
    """Repack the snapshots, because one may build on those of other conversations in its folder."""
    new_names, links = dict[str, str](), transfer.SnapshotChain()
    with scratch_store(home) as store:
        for name in snapshots:
            with suppress(transfer.SnapshotMissingError):
                old = (await transfer.fetch_snapshot(store, source.blobs, name))[-1].manifest
                links = await transfer.upload_snapshot(
                    store, _ExportBlobSink(writer), links, old.tree, old.ignore
                )
                new_names[name] = links[-1].snapshot
    return new_names


class _ExportBlobSink:
    """Writes blobs to an export, through the interface of a blob store."""

    def __init__(self, writer: ExportZipWriter) -> None:
        self._writer = writer

    async def put(self, data: bytes) -> str:
        return await in_thread(self._writer.blob, data)
