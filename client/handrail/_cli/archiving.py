"""The `verify`, `heads`, `export`, `import`, `delete` and `prune` commands."""

import asyncio
import os
import sys
from contextlib import ExitStack, aclosing
from pathlib import Path

from handrail._cli import keyboard, logs, wording
from handrail._cli.backups import on_a_bus
from handrail._cli.execute import command_line, fail
from handrail._cli.revisiting import next_command
from handrail._cli.running import at_station, even_if_full
from handrail._cli.safe import printable
from handrail._settings import load
from handrail._stack import archiving
from handrail._stack.people import whoami
from handrail._stack.staging import copy, spool, staged
from handrail._stack.station import AnyStation
from handrail._stack.tenants import open_buses
from handrail_bus.pruning import keep_pruning
from handrail_schemas.errors import Invalid
from handrail_schemas.payloads import Delete
from handrail_schemas.summary import summarize
from handrail_schemas.transient import ListQuery
from handrail_schemas.values import well_formed


async def verify(what: str, heads: str | None, key: list[str] | None, json: bool) -> int:
    settings, is_file = load(), archiving.is_file(what)
    if is_file:
        found = await archiving.verify_file(settings, what, heads or (), key or ())
    else:
        async with at_station(settings) as station:
            await station.start_persister()
            found = await archiving.verify(station, what, heads or (), key or ())
    if json:
        print(found.model_dump_json())
    if found.fault:
        return fail(str(found.fault))
    if heads and not found.kept:
        return fail(f"{heads} has no head of {found.conversation}.")
    if not json:
        kept = f", and match {wording.count(found.kept, 'kept head')}" if heads else ""
        print(f"{found.events:,} events of {found.conversation} are as they were signed{kept}.")
        print(f"Signed by {', '.join(found.keys)}")
        if is_file and not (key or heads):
            print("Anybody can sign a file. Check that key, or give --key or --heads.")
    return 0


async def heads() -> int:
    async with at_station(load()) as station, aclosing(station.conversations.heads()) as signed:
        while True:
            print((await station.guarded(anext(signed))).model_dump_json(), flush=True)


async def export(id: str, file: str | None) -> int:
    from handrail._stack.exports.container import Reader

    if file == "-" and sys.stdout.isatty():
        raise Invalid("An export is not for a terminal. Name a file, or redirect stdout.")
    async with at_station(settings := load()) as station:
        await station.start_persister()
        id = await station.conversations.resolve(id)
        file = file or f"{id}.handrail.zip"
        with spool(settings.home) if file == "-" else staged(Path(file), "export") as output:
            await station.guarded(station.depot.export(id, output))
            size, missing = output.tell(), Reader(output).about.missing
            if file == "-":
                os.lseek(output.fileno(), 0, os.SEEK_SET)  # `copy` bypasses the file's buffer.
                await copy(output, sys.stdout.buffer)
    where = "" if file == "-" else f" to {printable(well_formed(file))}"
    print(f"Exported {id}{where}: {size:,} bytes.", file=sys.stderr)
    if missing:
        return fail(f"It is incomplete: the bus has lost {wording.count(len(missing), 'blob')}.")
    return 0


async def import_(file: str, json: bool) -> int:
    if file == "-" and sys.stdin.isatty():
        raise Invalid("There is no export on stdin. Name a file, or redirect stdin.")
    settings = load()
    with ExitStack() as exits:
        source = sys.stdin.buffer if file == "-" else exits.enter_context(archiving.opened(file))
        if file == "-" or not source.seekable():
            await copy(source, source := exits.enter_context(spool(settings.home)))
        async with at_station(settings) as station:
            id = await station.guarded(station.depot.import_(source))
            summary = summarize(state := await station.conversations.load(id))
    if json:
        print(summary.model_dump_json())
    else:
        steps = wording.count(state.steps, "step")
        print(f"Imported {summary.forked_from} as {id}, with {steps}.")
        print(f"To see it: {command_line('replay', id)}\nTo carry on: {next_command(state)}")
    return 0


async def delete(id: str, reason: str, yes: bool) -> int:
    record = Delete(by=whoami(), reason=well_formed(reason))
    async with even_if_full(load()) as station:
        source = station.conversations
        state = await source.load(await source.resolve(id))
        if not yes and not keyboard.has_terminal():
            raise Invalid("Deleting cannot be undone, and nobody is there to ask. Add --yes.")
        if not yes:
            keyboard.forget_typed_ahead()
            question = f"Delete {state.id} ({printable(state.title)}) for good? [y/N] "
            print(question, end="", flush=True)
            if (await keyboard.answer() or "").lower() not in ("y", "yes"):
                return fail("Nothing was deleted.")
        gone = await archiving.delete(station, state.id, record)
        more = f", and {wording.count(len(gone) - 1, 'sub-agent')}" if len(gone) > 1 else ""
        print(f"Deleted {state.id}{more}.", flush=True)
        if not await _prune(station):
            print("Its events and blobs leave the bus when that is next pruned.")
    return 0


async def prune(watch: bool) -> int:
    settings = on_a_bus()
    if watch:
        logs.to_stderr()
        async with open_buses(settings) as buses:
            await asyncio.gather(*(keep_pruning(bus.log, settings.retention) for bus in buses))
    for tenant in settings.served_tenants:
        async with even_if_full(settings.for_tenant(tenant)) as station:
            if not await _prune(station):
                return fail("Only the operator's NATS user may prune.")
    return 0


async def _prune(station: AnyStation) -> bool:
    if (done := await station.guarded(archiving.prune(station))) is None:
        return False
    if not station.settings.nats_url:  # Let the persister delete its rows before this process ends.
        await station.start_persister()
        await station.conversations.list(ListQuery(limit=1))
    conversations = wording.count(len(done.conversations), "conversation")
    print(f"Removed the events of {conversations}, and {wording.count(done.blobs, 'blob')}.")
    if done.spared:
        print(f"{done.spared:,} more were lately in use, and go when it is pruned a day from now.")
    return True
