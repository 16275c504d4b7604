from dataclasses import replace
from itertools import count

import pytest

from handrail_common import programs
from handrail_runtime.backends import BACKENDS
from handrail_runtime.backends.plan import SandboxSpec
from handrail_runtime.protocol import RunActionRequest, SandboxResourceLimits
from handrail_runtime.supervisor.sandbox import Sandbox
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from tests.support.sandboxes import WITHOUT_BASH, sandbox_kind_fixture


class SandboxDriver:
    """Runs tool calls in a real sandbox, as the supervisor does.

    `live` collects streamed output.
    """

    def __init__(self, sandbox):
        self.instance = sandbox
        self.live = []
        self._claims = count(1)

    async def __call__(self, tool, **arguments):
        claim = next(self._claims)
        call = ModelReplyToolCallRecord(action_id=f"a{claim}", tool=tool, arguments=arguments)
        run = RunActionRequest(name="test", sandbox_id=self.instance.id, claim=claim, call=call)
        return await self.instance.run(run, self.live.append)

    async def sh(self, command, **arguments):
        return await self("terminal", command=command, **arguments)

    async def edit(self, command, path, **arguments):
        return await self("file_editor", command=command, path=str(path), **arguments)

    def interrupt(self):
        self.instance.interrupt(self.instance.claim)


@pytest.fixture
def make_launch_plan(workspace, home, sandbox_settings):
    """A function that returns the launch plan for a kind of sandbox."""

    def make(kind="bwrap", data=home, name="test"):
        chosen = sandbox_settings(kind)
        folder = data / "runtime" / "sandboxes" / name
        spec = SandboxSpec(workspace, folder, data, lambda program, _: programs.find(program, data))
        return BACKENDS[chosen["sandbox"]](replace(spec, image=chosen.get("image", "")))

    return make


@pytest.fixture
async def open_sandbox(make_launch_plan, home):
    """A function that starts a sandbox, which is closed when the test ends."""
    opened = []

    async def open_sandbox(kind="bwrap", data=home, warm=True, **limits):
        data.mkdir(exist_ok=True)
        folder = data / "runtime" / "sandboxes" / "test"
        opened.append(
            Sandbox(
                make_launch_plan(kind, data), folder, SandboxResourceLimits(keep=False, **limits)
            )
        )
        await opened[-1].started()
        driver = SandboxDriver(opened[-1])
        if warm and kind in WITHOUT_BASH:
            await driver.sh("")  # The first result carries a note that there is no bash.
        return driver

    yield open_sandbox
    for sandbox in opened:
        await sandbox.close()


kind = sandbox_kind_fixture("bwrap", "local")


@pytest.fixture
async def sandbox(kind, open_sandbox):
    """A running sandbox of the kind that the `kind` fixture names."""
    return await open_sandbox(kind)
