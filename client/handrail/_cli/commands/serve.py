"""The `up`, `serve` and `rebuild` commands."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from urllib.parse import quote

from handrail._cli import logs
from handrail._cli.render.escapes import printable
from handrail._launch.health import serve_health
from handrail._launch.in_process.local_calls import rebuild_database
from handrail._launch.service_context import ServiceContext
from handrail._launch.services import SERVICES, listen
from handrail._launch.storage import keys
from handrail._launch.telemetry import export_telemetry
from handrail._launch.tenants import open_buses, service_instances
from handrail._settings import Settings, load
from handrail_common.files import raise_open_file_limit
from handrail_common.logger import logger
from handrail_common.tasks import background
from handrail_core.retention.pruner import keep_pruning
from handrail_schemas.limits import DRAIN_SECONDS


async def up(port: int | None) -> int:
    settings = load(port=port, host="127.0.0.1")
    return await _serve(settings, list(SERVICES), Settings.roots_for_up)


async def serve(service: str, host: str | None, port: int | None) -> int:
    settings = load(host=host, port=port)
    return await _serve(settings, [service], Settings.roots_for_serve)


async def rebuild() -> int:
    settings = load()
    async with open_buses(settings) as buses:
        seq = await rebuild_database(settings, [bus.log for bus in buses])
    print(f"The database is rebuilt, up to sequence {seq}.")
    return 0


async def _serve(
    settings: Settings, names: list[str], roots: Callable[[Settings], list[Path]]
) -> int:
    logs.to_stderr()
    # Each conversation has a connection to its model, and the usual limit is 1,024.
    raise_open_file_limit()
    async with AsyncExitStack() as exits:
        exits.enter_context(
            export_telemetry("handrail" if len(names) > 1 else f"handrail-{names[0]}")
        )
        listener = None
        if "gateway" in names:
            listener = exits.enter_context(listen(settings.host, settings.port))
        health = await exits.enter_async_context(serve_health(settings.host, settings.health_port))
        buses = await exits.enter_async_context(open_buses(settings))
        contexts = [
            ServiceContext(
                bus.log,
                settings.for_tenant(bus.log.tenant),
                roots=roots(settings.for_tenant(bus.log.tenant)),
                together=len(names) > 1,
                listener=listener,
                drain_seconds=DRAIN_SECONDS,
            )
            for bus in buses
        ]
        running: list[AsyncExitStack] = []
        # The persister is first, because it checks the log for lost events as it starts.
        for name in sorted(names, key=lambda name: name != "persister"):
            for service in service_instances(name, contexts, settings):
                running.append(await exits.enter_async_context(AsyncExitStack()))
                await running[-1].enter_async_context(service)
        for bus in buses if len(names) > 1 else ():
            if not bus.log.connection.has_limited_permissions:
                await exits.enter_async_context(
                    background(keep_pruning(bus.log, settings.retention))
                )
        health.connection = buses[0].log.connection

        lines = [f"Handrail is ready: {', '.join(names)}."]
        if listener:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            key = "HANDRAIL_API_KEY" if settings.api_key else settings.home / "keys" / "gateway"
            url = f"http://{host}:{listener.getsockname()[1]}"
            lines += [
                f"  Gateway     {url}",
                f"  Its key     in {key}",
            ]
            if settings.tenant not in settings.served_tenants:
                lines[-1] += f", but refused: HANDRAIL_TENANTS lacks {settings.tenant}"
            # The key is for a person's own terminal, and never for a log.
            own = len(names) > 1 and sys.stdout.isatty()
            secret = f"#key={quote(keys.api_key(settings), safe='')}" if own else ""
            lines.append(f"  Console     {url}/{secret}")
        if settings.tenants:
            lines.append(f"  Tenants     {', '.join(settings.served_tenants)}")
            if settings.shared and settings.sandbox == "local":
                lines[-1] += ", who can read each other's files, as there is no sandbox"
        if "runtime" in names:
            folders = [str(root) for context in contexts for root in context.roots or ()]
            where = ", ".join(folders) or "none until HANDRAIL_WORKSPACE_ROOT is set"
            lines.append(f"  Workspaces  {where}")
        print(printable("\n".join(lines)), flush=True)
        with suppress(asyncio.CancelledError):  # A signal is the normal way for a server to end.
            await buses[0].watchdog()
        health.draining = True
        logger.info("stopping once the work in hand is done; a second signal stops at once")
        await asyncio.gather(*(service.aclose() for service in running))  # so they drain together
    return 0
