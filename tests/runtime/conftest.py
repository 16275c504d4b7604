from itertools import count

import pytest

from handrail._stack import programs
from handrail_runtime.sandboxes import BACK_ENDS
from handrail_runtime.sandboxes.plan import Site
from handrail_runtime.supervisor.protocol import Run
from handrail_runtime.supervisor.sandbox import Sandbox
from handrail_schemas.payloads import Call


class Box:
    """A real sandbox, called as the supervisor calls it."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.live = []
        self._claims = count(1)

    async def __call__(self, tool, **arguments):
        claim = next(self._claims)
        call = Call(action_id=f"a{claim}", tool=tool, arguments=arguments)
        run = Run(name="test", sandbox_id=self.sandbox.id, claim=claim, call=call)
        return await self.sandbox.run(run, self.live.append)

    async def sh(self, command, **more):
        return await self("terminal", command=command, **more)

    async def edit(self, command, path, **more):
        return await self("file_editor", command=command, path=str(path), **more)

    def interrupt(self):
        self.sandbox.interrupt(self.sandbox.claim)


@pytest.fixture
def plan(workspace, home):
    def make(kind="bwrap", data=home, name="test"):
        folder = data / "runtime" / "sandboxes" / name
        site = Site(workspace, folder, data, lambda program, _: programs.find(program, data))
        return BACK_ENDS[kind](site)

    return make


@pytest.fixture
async def open_box(plan, home):
    opened = []

    async def open_box(kind="bwrap", data=home):
        data.mkdir(exist_ok=True)
        opened.append(Sandbox(plan(kind, data), data / "runtime" / "sandboxes" / "test"))
        await opened[-1].started()
        return Box(opened[-1])

    yield open_box
    for sandbox in opened:
        await sandbox.close()


@pytest.fixture(params=BACK_ENDS)
async def box(request, open_box):
    return await open_box(request.param)
