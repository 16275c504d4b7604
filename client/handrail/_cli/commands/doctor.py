"""The `doctor` command, which tests each thing that a run needs and says how to fix a failure."""

import tempfile
from collections.abc import Awaitable, Callable

from handrail._backends.backend import open_backend
from handrail._cli import logs
from handrail._cli.render.conversation_printer import console
from handrail._cli.render.formatting import count, text
from handrail._launch import security_config
from handrail._launch.bus import open_bus
from handrail._launch.in_process.diagnostics import try_model, try_sandbox
from handrail._settings import Settings, load
from handrail_bus.nats import queries
from handrail_common import programs
from handrail_common.disk_space import data_folder
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import WORKERS
from handrail_schemas.rpc.queries import ConversationListQuery
from handrail_schemas.subjects import SHARED_POOL


async def doctor() -> int:
    settings, out, failed = load(), console(), False
    logs.to_file(settings.home)
    checks: dict[str, Callable[[Settings], Awaitable[str]]] = {"data": _data, "bus": _bus}
    if settings.url:
        checks = {"data": _data, "gateway": _gateway}
    elif not settings.nats_url:
        checks |= {"policy": _policy, "sandbox": _sandbox, "git": _git, "model": try_model}
    for name, check in checks.items():
        try:
            mark, found = text("ok    ", "green"), await check(settings)
        except HandrailError as error:
            mark, found, failed = text("FAIL  ", "bold red"), str(error), True
        out.print(mark, text(f"{name:8}{found}"))
    return int(failed)


async def _data(settings: Settings) -> str:
    with data_folder(settings.home), tempfile.TemporaryFile(dir=settings.home):
        return str(settings.home)


async def _bus(settings: Settings) -> str:
    async with open_bus(settings) as bus:
        connection = bus.log.connection
        found = f"nats-server {connection.server_version}"
        if bus.server:
            return f"{found}, embedded"
        if missing := await queries.missing_services(
            connection, SHARED_POOL, [*WORKERS, "persister"]
        ):
            raise HandrailError(
                f"{found} has no {', '.join(missing)}. Start each with `handrail serve`."
            )
        return f"{found}, with all services"


async def _gateway(settings: Settings) -> str:
    async with open_backend(settings) as backend:
        await backend.conversations.list(ConversationListQuery(limit=1))
    return f"{settings.url} takes the key"


async def _policy(settings: Settings) -> str:
    rules = count(len(security_config.load_policy(settings).rules), "rule")
    async with security_config.advisers(settings) as advisers:
        opinions = count(len(advisers), "second opinion")
    return f"{rules} in {security_config.policy_file(settings)}, and {opinions}"


async def _git(settings: Settings) -> str:
    return f"{programs.find('git', settings.home)}, for checkpoints"


async def _sandbox(settings: Settings) -> str:
    async def on_progress(progress: str) -> None:
        console().print(text(f"{'':14}{progress}", "dim"))

    return await try_sandbox(settings, on_progress)
