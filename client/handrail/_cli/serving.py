"""`up` and `serve`."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from handrail._cli import logs
from handrail._cli.safe import printable
from handrail._settings import Settings, load
from handrail._stack.bus import open_bus
from handrail._stack.services import SERVICES, Post, listen


async def up(port: int | None) -> int:
    settings = load(port=port, host="127.0.0.1")
    return await _serve(settings, list(SERVICES), settings.roots_for_up())


async def serve(service: str, host: str | None, port: int | None) -> int:
    settings = load(host=host, port=port)
    return await _serve(settings, [service], settings.workspace_root)


async def _serve(settings: Settings, names: list[str], roots: Sequence[Path]) -> int:
    logs.to_stderr()
    async with AsyncExitStack() as exits:
        listener = None
        if "gateway" in names:
            listener = exits.enter_context(listen(settings.host, settings.port))
        bus = await exits.enter_async_context(open_bus(settings))
        post = Post(bus.log, settings, roots=roots, together=len(names) > 1, listener=listener)
        for name in names:
            await exits.enter_async_context(SERVICES[name](post))

        lines = [f"Handrail is ready: {', '.join(names)}."]
        if listener:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            key = "HANDRAIL_API_KEY" if settings.api_key else settings.home / "keys" / "gateway"
            lines += [
                f"  Gateway     http://{host}:{listener.getsockname()[1]}",
                f"  Its key     in {key}",
            ]
        if "runtime" in names:
            where = ", ".join(map(str, roots)) or "none until HANDRAIL_WORKSPACE_ROOT is set"
            lines.append(f"  Workspaces  {where}")
        print(printable("\n".join(lines)), flush=True)
        with suppress(asyncio.CancelledError):  # being told to stop is how a server ends well
            await bus.watchdog()
    return 0
