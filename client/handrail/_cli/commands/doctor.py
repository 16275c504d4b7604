"""The `doctor` command, which tests each thing that a run needs and says how to fix a failure."""

import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from handrail._backends.backend import open_backend
from handrail._cli import logs
from handrail._cli.render.conversation_view import console
from handrail._cli.render.formatting import count, text
from handrail._launch import local_calls, security_config, services
from handrail._launch.bus import open_bus
from handrail._settings import Settings, load
from handrail_bus.nats import queries
from handrail_common import programs
from handrail_common.disk_space import data_folder
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.events.payloads import WORKERS, Call
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.queries import ConversationListQuery
from handrail_schemas.subjects import SHARED_POOL


async def doctor() -> int:
    settings, out, failed = load(), console(), False
    logs.to_file(settings.home)
    checks: dict[str, Callable[[Settings], Awaitable[str]]] = {"data": _data, "bus": _bus}
    if settings.url:
        checks = {"data": _data, "gateway": _gateway}
    elif not settings.nats_url:
        checks |= {"policy": _policy, "sandbox": _sandbox, "git": _git, "model": _model}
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
            unsynced = connection.server_version.startswith("2.9.")
            return f"{found}, embedded" + (
                "; before 2.10 a power cut can lose events" if unsynced else ""
            )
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
    from handrail_runtime.backends import BACKENDS
    from handrail_runtime.backends.plan import SandboxSpec
    from handrail_runtime.protocol import RunActionRequest, SandboxLimits, sandbox_folder
    from handrail_runtime.worker.image_pull import ensure_image
    from handrail_runtime.worker.supervisor_client import SupervisorClient

    async def on_progress(progress: str) -> None:
        console().print(text(f"{'':14}{progress}", "dim"))

    name, home = f"doctor.{new_id()}", settings.home
    kind: str = "none (local)" if settings.sandbox == "local" else settings.sandbox
    if image := settings.for_conversation(workspace="/").image or "":
        kind += f" {one_line(local_calls.find_engine(home))}, running {image}"
        await ensure_image(image, on_progress)
    call = Call(action_id=new_id(), tool="terminal", arguments={"command": "echo $BASH_VERSION"})
    with data_folder(home), tempfile.TemporaryDirectory() as workspace:
        spec = SandboxSpec(
            Path(workspace).resolve(),
            sandbox_folder(home, name),
            home,
            lambda program, _: programs.find(program, home),
            image=image,
        )
        async with SupervisorClient(home, SandboxLimits(keep=False)) as supervisor:
            sandbox_id = await supervisor.open(name, BACKENDS[settings.sandbox](spec))
            result = await supervisor.run(
                RunActionRequest(name=name, sandbox_id=sandbox_id, claim=1, call=call)
            )
    if result.exit_code != 0:
        raise HandrailError(
            f"A command failed in it: {one_line(' '.join([result.output, *result.notes]))}"
        )
    bash = one_line(result.output)
    return f"{kind}, with bash {bash}" if bash else f"{kind}, with sh and no bash"


async def _model(settings: Settings) -> str:
    """Sends one tiny request, which is the only way to know that the key works."""
    from handrail_agent.models.drivers import make_drivers
    from handrail_agent.models.drivers.interface import CompletionRequest, discard_text
    from handrail_agent.models.endpoint import resolve
    from handrail_agent.models.model import LearnedLimits, ResolvedModel
    from handrail_schemas.tools.specs import specs

    endpoint = resolve(settings.for_conversation(workspace="/"), services.model_config(settings))
    driver = make_drivers()[endpoint.driver]
    try:
        model = ResolvedModel(endpoint, await driver.describe(endpoint), LearnedLimits())
        tools = [] if model.target.dialect.text else specs(["finish"])
        asked = [{"role": "user", "content": "Reply with the word: ready"}]
        await driver.complete(endpoint, CompletionRequest(asked, tools), discard_text)
    finally:
        await driver.close()
    known = endpoint.traits.context_window or model.catalogue.context_window
    window = f"{model.window:,} tokens"
    if not known:
        window += " (assumed; set --context-window)"
    return f"{model.name} answered, through the {endpoint.driver} driver; window {window}"
