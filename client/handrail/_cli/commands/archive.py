"""The `verify`, `heads`, `export`, `import`, `delete` and `prune` commands."""

import asyncio
import sys
from contextlib import aclosing
from pathlib import Path

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.identity import whoami
from handrail._cli import keyboard, logs
from handrail._cli.commands.backups import load_bus_settings
from handrail._cli.commands.replay_and_fork import next_command
from handrail._cli.commands.run import cli_backend, cli_backend_with_reserve
from handrail._cli.execute import command_line, fail
from handrail._cli.render import formatting
from handrail._cli.render.escapes import printable
from handrail._launch.storage.large_files import atomic_file, copy_to_stdout, seekable_input, spool
from handrail._launch.tenants import open_buses
from handrail._settings import load
from handrail_core import verification
from handrail_core.retention.pruner import keep_pruning
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import ConversationDeletedPayload
from handrail_schemas.fold.summary import summarize
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.rpc.queries import ConversationListQuery


async def verify(what: str, heads: str | None, key: list[str] | None, json: bool) -> int:
    settings, is_file = load(), verification.is_file(what)
    if is_file:
        found = await verification.verify_file(settings.home, what, heads or (), key or ())
    else:
        async with cli_backend(settings) as backend:
            await backend.start_persister()
            found = await verification.verify_conversation(
                backend.conversations, what, heads or (), key or ()
            )
    if json:
        print(found.model_dump_json())
    if found.fault:
        return fail(str(found.fault))
    if heads and not found.kept:
        return fail(f"{heads} has no head of {found.conversation}.")
    if not json:
        kept = f", and match {formatting.count(found.kept, 'kept head')}" if heads else ""
        print(f"{found.events:,} events of {found.conversation} are as they were signed{kept}.")
        print(f"Signed by {', '.join(found.keys)}")
        if is_file and not (key or heads):
            print("Anybody can sign a file. Check that key, or give --key or --heads.")
    return 0


async def heads() -> int:
    async with cli_backend(load()) as backend, aclosing(backend.conversations.heads()) as signed:
        while True:
            print((await backend.with_watchdog(anext(signed))).model_dump_json(), flush=True)


async def export(id: str, file: str | None) -> int:
    from handrail_core.exports.zip_format import ExportZipReader

    if file == "-" and sys.stdout.isatty():
        raise InvalidInputError(
            "An export cannot go to a terminal. Name a file, or redirect stdout."
        )
    async with cli_backend(settings := load()) as backend:
        await backend.start_persister()
        id = await backend.conversations.resolve(id)
        file = file or f"{id}.handrail.zip"
        with spool(settings.home) if file == "-" else atomic_file(Path(file), "export") as output:
            await backend.with_watchdog(backend.exporter.export(id, output))
            size, missing = output.tell(), ExportZipReader(output).about.missing
            if file == "-":
                await copy_to_stdout(output)
    where = "" if file == "-" else f" to {printable(well_formed(file))}"
    print(f"Exported {id}{where}: {size:,} bytes.", file=sys.stderr)
    if missing:
        return fail(f"It is incomplete: the bus has lost {formatting.count(len(missing), 'blob')}.")
    return 0


async def import_(file: str, json: bool) -> int:
    if file == "-" and sys.stdin.isatty():
        raise InvalidInputError("There is no export on stdin. Name a file, or redirect stdin.")
    settings = load()
    async with (
        seekable_input(file, verification.open_file, settings.home) as source,
        cli_backend(settings) as backend,
    ):
        id = await backend.with_watchdog(backend.exporter.import_(source))
        summary = summarize(state := await backend.conversations.load(id))
    if json:
        print(summary.model_dump_json())
    else:
        steps = formatting.count(state.steps, "step")
        print(f"Imported {summary.forked_from} as {id}, with {steps}.")
        print(f"To see it: {command_line('replay', id)}\nTo carry on: {next_command(state)}")
    return 0


async def delete(id: str, reason: str, yes: bool) -> int:
    deletion = ConversationDeletedPayload(by=whoami(), reason=well_formed(reason))
    async with cli_backend_with_reserve(load()) as backend:
        source = backend.conversations
        state = await source.load(await source.resolve(id))
        if not yes and not keyboard.has_terminal():
            raise InvalidInputError(
                "Deleting cannot be undone, and nobody is there to ask. Add --yes."
            )
        if not yes:
            keyboard.forget_typed_ahead()
            question = f"Delete {state.id} ({printable(state.title)}) for good? [y/N] "
            print(question, end="", flush=True)
            if (await keyboard.read_answer() or "").lower() not in ("y", "yes"):
                return fail("Nothing was deleted.")
        deleted = await backend.delete(state.id, deletion)
        more = (
            f", and {formatting.count(len(deleted) - 1, 'sub-agent')}" if len(deleted) > 1 else ""
        )
        print(f"Deleted {state.id}{more}.", flush=True)
        if not await _prune(backend):
            print("Its events and blobs leave the bus when that is next pruned.")
    return 0


async def prune(watch: bool) -> int:
    settings = load_bus_settings()
    if watch:
        logs.to_stderr()
        async with open_buses(settings) as buses:
            await asyncio.gather(*(keep_pruning(bus.log, settings.retention) for bus in buses))
    for tenant in settings.served_tenants:
        async with cli_backend_with_reserve(settings.for_tenant(tenant)) as backend:
            if not await _prune(backend):
                return fail("Only the operator's NATS user may prune.")
    return 0


async def _prune(backend: ConversationBackendWithSettings) -> bool:
    if (done := await backend.with_watchdog(backend.prune())) is None:
        return False
    if not backend.settings.nats_url:  # Let the persister delete its rows before this process ends.
        await backend.start_persister()
        await backend.conversations.list(ConversationListQuery(limit=1))
    conversations = formatting.count(len(done.conversations), "conversation")
    print(f"Removed the events of {conversations}, and {formatting.count(done.blobs, 'blob')}.")
    if done.spared:
        print(f"{done.spared:,} more were lately in use, and go when it is pruned a day from now.")
    return True
