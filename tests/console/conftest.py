import asyncio
import os
import shutil
import socket
import sys
from contextlib import AsyncExitStack
from copy import copy

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_core.conversations import Conversations
from handrail_schemas.events.payloads import Interrupt
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.queries import ConversationListQuery
from tests.console.building import modules
from tests.support.bus import history
from tests.support.chromium import path_with_chromium
from tests.support.environment import isolate
from tests.support.stack import WORKERS, begin, payloads, serving
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)

SCREEN = {"width": 1360, "height": 860}
CLICK_TWICE = """async (button) => {
  while (button.ariaDisabled) await new Promise(requestAnimationFrame);
  const {x, y, width, height} = button.getBoundingClientRect();
  const click = (element) =>
    element?.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, detail: 1}));
  const gap = new Promise((done) => setTimeout(done, 300));
  click(button);
  await gap;
  click(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


class Console:
    """A page in Chromium, before a gateway that is a process of its own."""

    key = "a key+/="

    def __init__(self, page, workspace, exits):
        self.workspace, self._exits, self.gateway = workspace, exits, None
        self.persister = AsyncExitStack()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.attach(page)

    def attach(self, page):
        self.page, self.complaints = page, []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", self._hear)
        page.on("request", self._see)

    def _hear(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.complaints.append(message.text)

    def _see(self, request):
        if not request.url.removeprefix("blob:").startswith(self.url):
            self.complaints.append(f"it asked for {request.url}")

    async def serve(self, log, script=(), **env):
        self.model = self._exits.enter_context(ScriptedModel(script))
        self.log = log
        await self._exits.enter_async_context(serving(log, *WORKERS))
        self._exits.push_async_callback(self.persister.aclose)
        self._persister_home = load().home
        await self.start_persister()
        model = {"model": self.model.name, "base_url": self.model.url}
        await self._exits.enter_async_context(serving(log, "automation", **model))
        ours = {"MODEL": self.model.name, "BASE_URL": self.model.url, "API_KEY": self.key} | env
        ours["WORKSPACE_ROOT"] = str(self.workspace)
        self._env = os.environ | {f"HANDRAIL_{name}": value for name, value in ours.items()}
        await self.start_gateway()
        await self.sign_in()

    async def start_persister(self):
        persister = serving(self.log, "persister", home=self._persister_home)
        await self.persister.enter_async_context(persister)

    async def sign_in(self):
        await self.page.goto(f"{self.url}/#key=a%20key%2B%2F%3D")

    async def start_gateway(self):
        command = [sys.executable, "-m", "handrail", "serve", "gateway", "--port", str(self.port)]
        self.gateway = await asyncio.create_subprocess_exec(*command, env=self._env, stdout=-1)
        assert b"ready" in await self.gateway.stdout.readline()

    async def kill_gateway(self):
        if self.gateway and self.gateway.returncode is None:
            self.gateway.kill()
            await self.gateway.communicate()

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    async def press(self, name, within=None):
        await self.button(name, within).click()

    async def press_twice(self, name, within=None):
        """Two separate clicks on one spot, 300 ms apart, whatever is there by the second."""
        button = self.button(name, within)
        await button.click(trial=True)
        # The page times the second click, so that a busy machine cannot stretch the gap.
        await button.evaluate(CLICK_TWICE)

    async def paste(self, label, text):
        await self.page.get_by_label(label, exact=True).focus()
        await self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        await self.page.keyboard.press("Control+v")

    async def enter(self, label, text):
        await self.page.get_by_label(label, exact=True).fill(text)
        await self.page.keyboard.press("Enter")

    async def open(self, conversation):
        await self.page.goto(f"{self.url}/#/c/{conversation}")
        await self.shows(conversation, ".conversation > header")

    async def start(self, script, others=None, **settings):
        """Starts a conversation of the shared stack, with a task that no other has."""
        self.task = f"Task {new_id()}."
        self.scripts.update({self.task: script} | (others or {}))
        model = {"model": self.model.name, "base_url": self.model.url}
        return await begin(self.log, self.workspace, self.task, **model, **settings)

    async def counted(self, conversation, kind):
        return payloads(await history(self.log, conversation), kind)

    async def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.key}"}
        url = f"{self.url}/api/v1{path}"
        answer = await self.page.request.fetch(url, method=method, headers=headers, data=body)
        assert answer.ok, await answer.text()
        return await answer.json() if answer.status != 204 else None

    async def go(self, name):
        await self.page.get_by_role("navigation").get_by_role("link", name=name).click()

    async def begin(self, task, **choices):
        await self.press("New task")
        await self.page.get_by_label("What should the agent do?").fill(task)
        for label, value in choices.items():
            await self.page.get_by_label(label).select_option(value)
        await self.press("Start")
        await self.page.wait_for_url("**/c/*")
        return self.page.url.rpartition("/")[2]

    async def shows(self, text, within="main"):
        await expect(self.page.locator(within)).to_contain_text(text)

    async def status(self, name):
        await self.shows(name, ".conversation > header .badge")

    async def faults(self):
        """What axe finds that is serious, and whether the page is wider than the screen."""
        await self.page.evaluate((modules() / "axe-core/axe.min.js").read_text())
        found = await self.page.evaluate("axe.run()")
        wide = "[...document.querySelectorAll('html,main')].some(e => e.scrollWidth>e.clientWidth)"
        return ["it scrolls sideways"] * await self.page.evaluate(wide) + [
            (each["id"], [node["html"][:200] for node in each["nodes"]])
            for each in found["violations"]
            if each["impact"] in ("serious", "critical")
        ]


async def launch(exits):
    chromium = shutil.which("chromium", path=path_with_chromium())
    playwright = await exits.enter_async_context(async_playwright())
    quiet = ["--disable-background-networking", "--disable-component-update"]
    browser = await playwright.chromium.launch(executable_path=chromium, args=quiet)
    exits.push_async_callback(browser.close)
    return browser


@pytest.fixture
async def console(log, workspace):
    async with AsyncExitStack() as exits:
        browser = await launch(exits)
        console = Console(await browser.new_page(viewport=SCREEN), workspace, exits)
        exits.push_async_callback(console.kill_gateway)
        yield console
    assert console.complaints == []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _stack(tmp_path_factory, _programs_on_path, _no_skills):
    root = tmp_path_factory.mktemp("console")
    (work := root / "work").mkdir()
    async with AsyncExitStack() as exits:
        with pytest.MonkeyPatch.context() as patch:
            isolate(patch, root / "data", _no_skills)
            bus = await exits.enter_async_context(open_bus(load()))
            browser = await launch(exits)
            stack = Console(await browser.new_page(), work, exits)
            exits.push_async_callback(stack.kill_gateway)
            stack.scripts = {}
            await stack.serve(bus.log, stack.scripts)
            await stack.page.close()
        yield stack, browser


@pytest_asyncio.fixture(loop_scope="module")
async def shared(_stack):
    """A new page and folder, on one stack and one browser for the whole module."""
    stack, browser = _stack
    page = await browser.new_page(viewport=SCREEN, permissions=["clipboard-write"])
    console = copy(stack)
    console.workspace = stack.workspace / new_id()
    console.workspace.mkdir()
    console.attach(page)
    await console.sign_in()
    yield console
    await page.close()
    # What one test leaves waiting must not show in the next one's Inbox.
    conversations = Conversations(stack.log)
    waiting = await conversations.list(ConversationListQuery(needs_approval=True, sub_agents=True))
    for each in waiting.conversations:
        await conversations.post(each.id, Interrupt())
    assert console.complaints == []
