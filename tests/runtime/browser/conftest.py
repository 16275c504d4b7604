import shutil
import sys
from base64 import b64decode
from contextlib import asynccontextmanager
from dataclasses import replace
from io import BytesIO
from itertools import count
from pathlib import Path

import pytest
import pytest_asyncio
from PIL import Image

from handrail_common import programs
from handrail_runtime.backends import BACKENDS
from handrail_runtime.backends.plan import SandboxSpec
from handrail_runtime.protocol import RunActionRequest
from handrail_runtime.supervisor.sandbox import Sandbox
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from tests.support.accessibility_tree import parse_page
from tests.support.chromium import path_with_chromium
from tests.support.waiting import eventually


class BrowserDriver:
    """The browser tool in a real sandbox, in which a web server serves the workspace."""

    def __init__(self, sandbox, workspace):
        self.sandbox, self.workspace = sandbox, workspace
        self.secrets = []
        self._numbers = count(1)

    async def call(self, tool, **arguments):
        """Run any tool in the sandbox, and return its result."""
        call = ModelReplyToolCallRecord(
            action_id=f"a{(claim := next(self._numbers))}", tool=tool, arguments=arguments
        )
        run = RunActionRequest(
            name="test", sandbox_id=self.sandbox.id, claim=claim, call=call, masked=self.secrets
        )
        return await self.sandbox.run(run, lambda text: None)

    async def __call__(self, *actions, outcome="done"):
        """Run browser actions, check their outcome, and return the parsed page."""
        self.result = await self.call("browser", code="\n".join(actions))
        assert self.result.outcome == outcome, (self.result.output, self.result.notes)
        self.output, self.page = self.result.output, parse_page(self.result.output)
        return self.page

    async def until(self, condition):
        """Reread the page until `condition` holds for it."""

        async def holds():
            return condition(self.page) or condition(await self())

        await eventually(holds)

    def write_page(self, html, name=None):
        """Write an HTML page into the workspace, and return its URL."""
        name = name or f"{next(self._numbers)}.html"
        (self.workspace / name).write_text(f"<!doctype html>{html}", encoding="utf-8")
        return f"{self.url}/{name}"

    async def open(self, html, *actions, **options):
        """Write a page, go to it, and run the actions."""
        return await self(f"goto('{self.write_page(html)}')", *actions, **options)

    @property
    def picture(self):
        """The screenshot in the last result."""
        [data] = self.result.pictures
        return Image.open(BytesIO(b64decode(data)))


@asynccontextmanager
async def browser_in(folder, kind="bwrap", change=lambda plan: {}):
    """Start a sandbox and its web server in `folder`. `change` overrides launch plan fields."""
    workspace, data = folder / "site", folder / "data"
    workspace.mkdir(), data.mkdir(exist_ok=True)
    spec = SandboxSpec(workspace, data / "sandbox", data, lambda name, _: programs.find(name, data))
    plan = BACKENDS[kind](spec)
    if kind == "local":  # unconfined, except that it gets a private network
        plan = replace(plan, launcher=["bwrap", "--unshare-net", "--dev-bind", "/", "/", "--"])
    browser = BrowserDriver(Sandbox(replace(plan, **change(plan)), spec.folder), workspace)
    try:
        await browser.sandbox.started()
        shutil.copy(Path(__file__).with_name("server.py"), workspace)
        serve = f"{sys.executable} server.py 2>/dev/null & until [ -s port ]; do sleep .02; done"
        await browser.call("terminal", command=serve)
        browser.url = f"http://localhost:{(workspace / 'port').read_text().strip()}"
        yield browser
    finally:
        await browser.sandbox.close()


@pytest.fixture(scope="module", autouse=True)
def _chromium():
    """Put Chromium on PATH."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path_with_chromium())
        yield


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_browser(tmp_path_factory, _chromium):
    """The browser that a module's tests share, because it takes a second to start."""
    async with browser_in(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def browser(shared_browser):
    """The module's shared browser, with only one tab open."""
    yield shared_browser
    shared_browser.secrets = []
    while "\nTab 1" in getattr(shared_browser, "output", ""):
        await shared_browser("tab_close()")


@pytest.fixture
def start_browser(tmp_path):
    """A function that starts a browser which no other test uses."""
    return lambda *arguments, **options: browser_in(tmp_path, *arguments, **options)
