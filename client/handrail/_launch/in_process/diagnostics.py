"""Tries the sandbox and the model as the services would use them, for `handrail doctor`."""

import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from handrail._launch import services
from handrail._launch.in_process import local_calls
from handrail._settings import Settings
from handrail_common import programs
from handrail_common.disk_space import data_folder
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.formats.json_values import new_id


async def try_sandbox(settings: Settings, on_progress: Callable[[str], Awaitable[None]]) -> str:
    """Run one command in a new sandbox, and describe the sandbox."""
    from handrail_runtime.backends import BACKENDS
    from handrail_runtime.backends.plan import SandboxSpec
    from handrail_runtime.protocol import RunActionRequest, SandboxResourceLimits, sandbox_folder
    from handrail_runtime.worker.image_pull import ensure_image
    from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient

    name, home = f"doctor.{new_id()}", settings.home
    kind: str = "none (local)" if settings.sandbox == "local" else settings.sandbox
    if image := settings.for_conversation(workspace="/").image or "":
        kind += f" {one_line(local_calls.find_engine(home))}, running {image}"
        await ensure_image(image, on_progress)
    call = ModelReplyToolCallRecord(
        action_id=new_id(), tool="terminal", arguments={"command": "echo $BASH_VERSION"}
    )
    with data_folder(home), tempfile.TemporaryDirectory() as workspace:
        spec = SandboxSpec(
            Path(workspace).resolve(),
            sandbox_folder(home, name),
            home,
            lambda program, _: programs.find(program, home),
            image=image,
        )
        async with HostSandboxSupervisorClient(
            home, SandboxResourceLimits(keep=False)
        ) as supervisor:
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


async def try_model(settings: Settings) -> str:
    """Send one tiny request, which is the only way to know that the key works."""
    from handrail_agent.models.drivers import make_drivers
    from handrail_agent.models.drivers.interface import CompletionRequest, discard_text
    from handrail_agent.models.endpoint import resolve
    from handrail_agent.models.model import LearnedModelLimits, ModelEndpointWithLimitsAndPrices
    from handrail_schemas.tools.specs import specs

    endpoint = resolve(settings.for_conversation(workspace="/"), services.model_config(settings))
    driver = make_drivers()[endpoint.driver]
    try:
        model = ModelEndpointWithLimitsAndPrices(
            endpoint, await driver.describe(endpoint), LearnedModelLimits()
        )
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
