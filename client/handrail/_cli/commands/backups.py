"""The `backup` and `restore` commands.

Data for a pipe goes through a temporary file in the data folder, so the pipe may be slow.
"""

import os
import sys
from pathlib import Path
from typing import IO

from handrail._cli.execute import command_line
from handrail._cli.render.escapes import printable
from handrail._launch.bus import open_bus
from handrail._launch.storage.large_files import atomic_file, copy_to_stdout, seekable_input, spool
from handrail._settings import Settings, load
from handrail_bus.admin import restore as restoring
from handrail_bus.admin.backup import back_up
from handrail_bus.admin.restored_access import KeysAndAutomationsDisabledByRestore
from handrail_common.tasks import run_in_thread
from handrail_schemas.errors import HandrailError, InvalidInputError


async def backup(file: str) -> int:
    settings = load_bus_settings()
    if file == "-" and sys.stdout.isatty():
        raise InvalidInputError(
            "A backup cannot go to a terminal. Name a file, or redirect stdout."
        )
    with spool(settings.home) if file == "-" else atomic_file(Path(file), "backup") as output:
        async with open_bus(settings) as bus:
            events = await back_up(bus.log.connection, output)
        if not events and file != "-" and os.path.exists(file):
            raise HandrailError(
                f"The log is empty, so {file} was not replaced. "
                "Check HANDRAIL_HOME and HANDRAIL_NATS_URL."
            )
        if file == "-":
            await copy_to_stdout(output)
    print(f"Backed up {events:,} events, and their blobs.", file=sys.stderr)
    return 0


async def restore(file: str, check: bool) -> int:
    settings = load() if check else load_bus_settings()
    if file == "-" and sys.stdin.isatty():
        raise InvalidInputError("There is no backup on stdin. Name a file, or redirect stdin.")
    async with seekable_input(file, _opened, settings.home) as source:
        header = await run_in_thread(lambda: restoring.check(source))
        if check:
            print(f"The backup is whole. It is from {header.begun:%Y-%m-%d %H:%M:%S %Z}.")
            return 0
        async with open_bus(settings, bare=True) as bus:
            replicas = 1 if bus.server else settings.nats_replicas
            done = await restoring.restore(bus.log.connection, source, header, replicas)
    print(f"Restored {done.events:,} events, from {header.begun:%Y-%m-%d %H:%M:%S %Z}.")
    if done.halted:
        print(
            "These were under way, and may have gone further than the backup shows. "
            f"They are stopped until `{command_line('resume', 'ID')}`:"
        )
    for tenant, conversation in done.halted:
        suffix = f" (tenant {tenant})" if tenant != settings.tenant else ""
        print(f"  {conversation}{suffix}")
    _report_suspended(done.suspended)
    return 0


def _report_suspended(suspended: KeysAndAutomationsDisabledByRestore) -> None:
    keys = [(key.tenant, f"{key.id} ({key.role}, {key.name})") for key in suspended.keys]
    sections = {
        "These keys may have been revoked since the backup. They are off until "
        f"`{command_line('keys', 'enable', 'ID')}`. HANDRAIL_API_KEY still works:": keys,
        "These automations may have been changed or deleted since. They are off until you save "
        "each again, with new secrets if those have changed:": suspended.automations,
        "These subscriptions may have been deleted since. "
        "They are off until you save each again:": suspended.subscriptions,
    }
    for heading, items in sections.items():
        if items:
            print(heading)
        for tenant, name in items:
            print(printable(f"  {name} of the tenant {tenant}"))
    print(
        "Conversations and saved secrets that were deleted since the backup are back. "
        "Delete them again.",
        file=sys.stderr,
    )


def load_bus_settings() -> Settings:
    """Load the settings for a command that needs the bus itself, and refuse a gateway."""
    if (settings := load()).url and not settings.nats_url:
        raise InvalidInputError(
            "This works on the bus, and HANDRAIL_URL names a gateway. "
            "Run it beside the services, or unset HANDRAIL_URL for this machine's own data."
        )
    return settings


def _opened(file: str) -> IO[bytes]:
    try:
        return open(file, "rb")
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {file}: {error.strerror}. Name a file that `handrail backup` wrote."
        ) from None
