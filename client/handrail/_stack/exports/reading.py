"""Checks an export, and makes a conversation of it."""

import sys
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from handrail._stack.exports.container import Reader, damaged
from handrail._stack.exports.contents import blobs_of, scratch_store
from handrail_bus import heritage
from handrail_bus.attesting import judge
from handrail_bus.conversations import Conversations
from handrail_runtime.checkpoints import shipping
from handrail_runtime.checkpoints.checkout import items
from handrail_runtime.checkpoints.shipping import in_thread
from handrail_runtime.checkpoints.store import CheckpointError
from handrail_schemas import chain, timeline
from handrail_schemas.artifacts import renamed
from handrail_schemas.chain import Head, Verification
from handrail_schemas.errors import HandrailError, Invalid
from handrail_schemas.events import Event, voided
from handrail_schemas.fold import fold
from handrail_schemas.payloads import Created
from handrail_schemas.snapshots import NO_FILES, Manifest
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of


@dataclass(frozen=True)
class _Checked:
    report: Verification
    generations: Sequence[timeline.Generation] = ()
    blobs: Sequence[str] = ()
    """Those to store, each after all that it names."""


async def verify(
    file: IO[bytes], home: Path, kept: Sequence[Head] = (), keys: Sequence[str] = ()
) -> Verification:
    """Raises Invalid if it is not whole. An event that was tampered with is in the report."""
    return (await _check(await in_thread(Reader, file), home, kept, keys)).report


async def import_(
    target: Conversations,
    file: IO[bytes],
    home: Path,
    make_settings: Callable[[dict[str, Any]], Awaitable[Created]],
) -> str:
    reader = await in_thread(Reader, file)
    checked = await _check(reader, home, (), ())
    if checked.report.fault:
        raise damaged(str(checked.report.fault))
    names = reader.about.snapshots
    *earlier, own = [[renamed(e, names) for e in events] for events in checked.generations]
    point = await in_thread(timeline.point, own, None)
    files, workspace = point.state.files.snapshot, settings_of(point.state).workspace
    if files not in names.values():
        files = await target.blobs.put(NO_FILES)
    created = await make_settings({"workspace": workspace, "upload": files})
    for name in checked.blobs:
        await target.blobs.put(await in_thread(reader.blob, name))
    past = await heritage.bequeath(target.blobs, replace(point, earlier=earlier))
    return await target.create(created.model_copy(update={"heritage": past}))


async def _check(reader: Reader, home: Path, kept: Sequence[Head], keys: Sequence[str]) -> _Checked:
    ids = list(dict.fromkeys(reader.about.conversations))
    logs, reports = zip(*[await in_thread(_log, reader, id, kept, keys) for id in ids], strict=True)
    report = Verification(
        conversation=ids[0],
        events=sum(each.events for each in reports),
        kept=sum(each.kept for each in reports),
        keys=sorted({key for each in reports for key in each.keys}),
        fault=chain.earliest(each.fault for each in reports),
    )
    if report.fault:
        return _Checked(report)
    own = [event for event in logs[0] if not event.void]
    blobs = _From(reader)
    try:
        past = settings_of(timeline.point(own[:1], None).state).heritage
        generations = [*await heritage.inherited(blobs, past), own]
        for events in generations:
            await in_thread(_check_counts, events)
        named = await blobs_of(blobs, logs)
    except Invalid:
        raise
    except HandrailError as error:
        raise damaged(str(error)) from None
    missing, snapshots = set(reader.about.missing), reader.about.snapshots
    there = {name: sort for name, sort in named.items() if name not in missing}
    plain = [name for name, sort in there.items() if sort == "plain"]
    for name in plain:
        await blobs.get(name)
    if {name for name, sort in there.items() if sort == "snapshot"} != snapshots.keys():
        raise damaged("its checkpoints are not those that its events name")
    return _Checked(report, generations, plain + await _check_files(blobs, snapshots, home))


def _log(
    reader: Reader, id: str, kept: Sequence[Head], keys: Sequence[str]
) -> tuple[list[Event], Verification]:
    events = reader.lines(f"{id}/events.jsonl", Event)
    heads = reader.lines(f"{id}/heads.jsonl", Head)
    entries = [chain.entry(event) for event in events]
    report = judge(id, {"export": (entries, sys.maxsize)}, heads, kept, keys)
    # `void` is not signed, as every reader can work it out.
    state = State(id)
    events = [fold(state, _unjudged(event)) for event in events]
    if state.too_new:
        raise Invalid("The export was made by a newer release. Upgrade Handrail.")
    strangers = any(event.conversation_id != id for event in events)
    if not report.fault and (state.settings is None or strangers):
        raise damaged(f"{id}/events.jsonl is not the log of that conversation")
    return events, report


def _unjudged(event: Event) -> Event:
    unreadable = event.payload.keys() == {"raw"} and event.idempotency_key.startswith("sha256:")
    return voided(event, "unreadable") if unreadable else event.model_copy(update={"void": None})


def _check_counts(events: timeline.Generation) -> None:
    state = State(events[0].conversation_id)
    if any(fold(state, event).void for event in events) or state.settings is None:
        raise damaged("its inherited history is not a conversation's")


async def _check_files(blobs: "_From", snapshots: dict[str, str], home: Path) -> list[str]:
    needed, seen = list[str](), set[str]()
    with scratch_store(home) as store:
        for old, new in snapshots.items():
            try:
                signed = Manifest.model_validate_json(await blobs.get(old))
                links = await shipping.fetch(store, blobs, new)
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


class _From:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def get(self, name: str) -> bytes:
        return await in_thread(self._reader.blob, name)
