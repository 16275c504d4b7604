"""Verifies an export, and imports its conversations."""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

from pydantic import ValidationError

from handrail_core.attestation import verify_chain
from handrail_core.conversations import ConversationStore
from handrail_core.creation import MakeSettings, create_conversation
from handrail_core.exports.contents import blobs_of, scratch_store
from handrail_core.exports.import_plan import plan_import
from handrail_core.exports.zip_format import NEWER, ExportZipReader, damaged
from handrail_core.history import inherited_history
from handrail_schemas.errors import HandrailError, InvalidInputError, explain
from handrail_schemas.events import hash_chain
from handrail_schemas.events.artifacts import blobs_of_event
from handrail_schemas.events.envelope import SCHEMA_VERSION, Event, content
from handrail_schemas.events.hash_chain import (
    EventLogHashChainMismatch,
    HashChainVerificationResult,
    SignedHashChainHead,
)
from handrail_schemas.events.payloads import SubagentProgressPayload
from handrail_schemas.events.snapshots import IncrementalGitPackManifest
from handrail_schemas.fold import timeline
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import digest
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.checkout import items
from handrail_workspace.checkpoints.store import CheckpointError
from handrail_workspace.checkpoints.transfer import in_thread


@dataclass(frozen=True)
class _VerifiedConversationExport:
    """The result of checking an export, with what an import of it needs."""

    report: HashChainVerificationResult
    histories: Mapping[str, Sequence[timeline.Generation]] = field(default_factory=dict)
    """For each conversation, what it has inherited and then its own log."""
    blobs: Sequence[str] = ()
    """The blobs to store. Each comes after all the blobs that it names."""
    gap: EventLogHashChainMismatch | None = None
    """Something is missing. That fails a verification, but the rest can still be imported."""


async def verify(
    file: IO[bytes], home: Path, kept: Sequence[SignedHashChainHead] = (), keys: Sequence[str] = ()
) -> HashChainVerificationResult:
    """Verify an export.

    A damaged file raises InvalidInputError, and a tampered event is in the report.
    """
    checked = await _check(await in_thread(ExportZipReader, file), home, kept, keys)
    return checked.report.model_copy(update={"fault": checked.gap or checked.report.fault})


async def import_(
    target: ConversationStore,
    file: IO[bytes],
    home: Path,
    make_settings: MakeSettings,
) -> str:
    reader = await in_thread(ExportZipReader, file)
    checked = await _check(reader, home, (), ())
    if checked.report.fault:
        raise damaged(str(checked.report.fault))
    held, root = _ImportBlobBuffer(), checked.report.conversation
    try:
        forks = await plan_import(root, checked.histories, reader.about.snapshots, held)
    except ValidationError as error:
        raise damaged(f"no conversation can go on from it ({explain(error)})") from None
    settings = [await make_settings({"workspace": f.workspace, "upload": f.files}) for f in forks]
    for name in checked.blobs:
        await target.blobs.put(await in_thread(reader.blob, name))
    for data in held:
        await target.blobs.put(data)
    # Parents come first, so that an import which is cut off leaves nothing that cannot be deleted.
    for fork, created in zip(forks, settings, strict=True):
        with_history = created.model_copy(update={"heritage": fork.heritage})
        await create_conversation(target, with_history, id=fork.id)
    return forks[0].id


async def _check(
    reader: ExportZipReader, home: Path, kept: Sequence[SignedHashChainHead], keys: Sequence[str]
) -> _VerifiedConversationExport:
    ids = list(dict.fromkeys(reader.about.conversations))
    logs, reports = zip(*[await in_thread(_log, reader, id, kept, keys) for id in ids], strict=True)
    faults = [each.fault for each in reports if each.fault]
    report = HashChainVerificationResult(
        conversation=ids[0],
        events=sum(each.events for each in reports),
        kept=sum(each.kept for each in reports),
        keys=sorted({key for each in reports for key in each.keys}),
        fault=min(faults, key=lambda each: (each.what == "later", each.seq), default=None),
    )
    if report.fault and report.fault.what != "later":
        return _VerifiedConversationExport(report)
    blobs = _ExportZipBlobReader(reader)
    try:
        histories = {id: await _history(blobs, log) for id, log in zip(ids, logs, strict=True)}
        named = await blobs_of(blobs, logs)
    except InvalidInputError:
        raise
    except HandrailError as error:
        raise damaged(str(error)) from None
    missing, snapshots = set(reader.about.missing), reader.about.snapshots
    present = {name: kind for name, kind in named.items() if name not in missing}
    plain = [name for name, kind in present.items() if kind == "plain"]
    for name in plain:
        await blobs.get(name)
    if {name for name, kind in present.items() if kind == "snapshot"} != snapshots.keys():
        raise damaged("its checkpoints are not those that its events name")
    needed = plain + await _check_files(blobs, snapshots, home)
    losses = (hash_chain.recorded_loss(events, "export") for events in logs)
    gap = _gap(logs, named.keys() & missing) or hash_chain.earliest(losses)
    return _VerifiedConversationExport(report, histories, needed, gap)


async def _history(blobs: "_ExportZipBlobReader", log: list[Event]) -> list[timeline.Generation]:
    own_events = [event for event in log if not event.void]
    heritage = settings_of(timeline.find_point(own_events[:1], None).state).heritage
    generations: list[timeline.Generation] = [
        *await inherited_history.read_inherited_logs(blobs, heritage),
        own_events,
    ]
    for events in generations:
        await in_thread(_check_counts, events)
    if len({events[0].conversation_id for events in generations}) < len(generations):
        raise damaged("it inherits from itself")
    return generations


def _gap(logs: Sequence[list[Event]], missing: set[str]) -> EventLogHashChainMismatch | None:
    """Find what the export lacks. `export.json` is unsigned, so only events say what belongs."""
    ids = {events[0].conversation_id for events in logs}
    for event in (event for events in logs for event in events if not event.void):
        child = content(event)
        if missing & blobs_of_event(event).keys() or (
            isinstance(child, SubagentProgressPayload) and child.conversation not in ids
        ):
            return _fault(event, "incomplete")
    return _fault(logs[0][0], "incomplete") if missing else None  # of the inherited history


def _log(
    reader: ExportZipReader, id: str, kept: Sequence[SignedHashChainHead], keys: Sequence[str]
) -> tuple[list[Event], HashChainVerificationResult]:
    lines = reader.lines(f"{id}/events.jsonl", Event)
    heads = reader.lines(f"{id}/heads.jsonl", SignedHashChainHead)
    entries = [hash_chain.entry(event) for event in lines]
    report = verify_chain(id, {"export": (entries, sys.maxsize)}, heads, kept, keys)
    state = ConversationState(id)
    events = [fold(state, _without_void_mark(event)) for event in lines]
    if state.too_new:
        raise InvalidInputError(NEWER)
    end = max([each.seq for each in heads] + [each.seq for each in lines], default=0)
    if fault := report.fault:
        if fault.what != "dropped" or fault.seq <= end or not lines:
            return events, report
        fault = fault.model_copy(update={"what": "later"})
    if state.settings is None or any(event.conversation_id != id for event in events):
        raise damaged(f"{id}/events.jsonl is not the log of that conversation")
    # `void` is not signed, as every reader can work it out. But an auditor may go by it.
    for claimed, event in zip(lines, events, strict=True):
        if (claimed.void is None) != (event.void is None):
            if event.schema_version > SCHEMA_VERSION:
                raise InvalidInputError(NEWER)
            return events, report.model_copy(update={"fault": _fault(event, "changed")})
    return events, report.model_copy(update={"fault": fault})


def _fault(event: Event, what: Literal["changed", "incomplete"]) -> EventLogHashChainMismatch:
    return EventLogHashChainMismatch(
        conversation=event.conversation_id, where="export", seq=event.seq, what=what
    )


def _without_void_mark(event: Event) -> Event:
    """Clear the event's `void` mark, unless the event stands for an unreadable message."""
    unreadable = event.payload.keys() == {"raw"} and event.idempotency_key.startswith("sha256:")
    return event if unreadable else event.model_copy(update={"void": None})


def _check_counts(events: timeline.Generation) -> None:
    state = ConversationState(events[0].conversation_id)
    if any(fold(state, event).void for event in events) or state.settings is None:
        raise damaged("its inherited history is not a conversation's")


async def _check_files(
    blobs: "_ExportZipBlobReader", snapshots: dict[str, str], home: Path
) -> list[str]:
    needed, seen = list[str](), set[str]()
    with scratch_store(home) as store:
        for old, new in snapshots.items():
            try:
                signed = IncrementalGitPackManifest.model_validate_json(await blobs.get(old))
                links = await transfer.fetch_snapshot(store, blobs, new)
                found = links[-1].manifest
                if (found.tree, found.ignore) != (signed.tree, signed.ignore):
                    raise damaged(f"the files of the checkpoint {old} were changed")
                for link in (link for link in links if link.snapshot not in seen):
                    seen.add(link.snapshot)
                    for piece in link.manifest.pack:
                        await blobs.get(piece)
                    needed += [*link.manifest.pack, link.snapshot]
                await in_thread(deque, items(store, found.tree), 0)
            except (CheckpointError, ValidationError) as error:
                raise damaged(f"the checkpoint {old} cannot be read: {error}") from None
    return needed


class _ExportZipBlobReader:
    """Reads blobs from an export, through the interface of a blob store."""

    def __init__(self, reader: ExportZipReader) -> None:
        self._reader = reader

    async def get(self, name: str) -> bytes:
        return await in_thread(self._reader.blob, name)


class _ImportBlobBuffer(list[bytes]):
    """Holds new blobs in memory until the import has passed every check."""

    async def put(self, data: bytes) -> str:
        self.append(data)
        return digest(data)
