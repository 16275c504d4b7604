import asyncio
import os
import shutil
import sys
from contextlib import AsyncExitStack
from copy import copy

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_core.conversations import ConversationStore
from handrail_schemas.events.payloads import InterruptPayload
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.queries import ConversationListQuery
from tests.console.build_console import modules
from tests.support.bus import read_events
from tests.support.chromium import path_with_chromium
from tests.support.environment import isolate
from tests.support.ports import reserved_port
from tests.support.services import WORKERS, payloads, run_services, start_conversation
from tests.support.waiting import WAIT_SECONDS

expect.set_options(timeout=WAIT_SECONDS * 1000)

# With reduced motion the spinner stands still, and Chromium does not redraw it 60 times a second.
PAGE_OPTIONS = {"viewport": {"width": 1360, "height": 860}, "reduced_motion": "reduce"}
DISABLED_FEATURES = [
    # Each of these starts an unused renderer process for every new page.
    "PreloadTopChromeWebUI",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
    # This list replaces Playwright's, which turns these off to stop requests and delayed input.
    "AimEnabled",
    "HttpsUpgrades",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
]
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    f"--disable-features={','.join(DISABLED_FEATURES)}",
]
# Describing the elements that pass, and sending them to Python, costs more than the checks do.
FIND_VIOLATIONS = "axe.run({resultTypes: ['violations']}).then(found => found.violations)"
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


class ConsolePage:
    """The console in a Chromium page, served by a gateway that runs as a separate process."""

    key = "a key+/="

    def __init__(self, page, workspace, exits):
        self.workspace, self._exits, self.gateway = workspace, exits, None
        self.persister = AsyncExitStack()
        self.port = exits.enter_context(reserved_port())
        self.url = f"http://127.0.0.1:{self.port}"
        self.attach(page)

    def attach(self, page):
        """Use this page, and record its script errors, policy violations and outside requests."""
        self.page, self.complaints = page, []
        page.set_default_timeout(WAIT_SECONDS * 1000)
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", self._record_policy_violation)
        page.on("request", self._record_outside_request)

    def _record_policy_violation(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.complaints.append(message.text)

    def _record_outside_request(self, request):
        if not request.url.removeprefix("blob:").startswith(self.url):
            self.complaints.append(f"it asked for {request.url}")

    async def serve(self, log, script=(), **env):
        """Start all services with a model that follows `script`, and sign in."""
        self.model = self._exits.enter_context(ScriptedModel(script))
        self.log = log
        await self._exits.enter_async_context(run_services(log, *WORKERS))
        self._exits.push_async_callback(self.persister.aclose)
        self._persister_home = load().home
        await self.start_persister()
        model = {"model": self.model.name, "base_url": self.model.url}
        await self._exits.enter_async_context(run_services(log, "automation", **model))
        ours = {"MODEL": self.model.name, "BASE_URL": self.model.url, "API_KEY": self.key} | env
        ours["WORKSPACE_ROOT"] = str(self.workspace)
        self._env = os.environ | {f"HANDRAIL_{name}": value for name, value in ours.items()}
        await self.start_gateway()
        await self.sign_in()

    async def start_persister(self):
        persister = run_services(self.log, "persister", home=self._persister_home)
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
        """Click the button's position twice, 300 ms apart, whatever is there the second time."""
        button = self.button(name, within)
        await button.click(trial=True)
        # The page times the second click, so that a busy machine cannot stretch the gap.
        await button.evaluate(CLICK_TWICE)

    async def paste(self, label, text):
        """Paste text into the labelled field through the clipboard."""
        await self.page.get_by_label(label, exact=True).focus()
        await self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        await self.page.keyboard.press("Control+v")

    async def enter(self, label, text):
        """Fill in the labelled field and press Enter."""
        await self.page.get_by_label(label, exact=True).fill(text)
        await self.page.keyboard.press("Enter")

    async def open(self, conversation):
        """Go to the conversation's page, and wait until it has loaded."""
        await self.page.goto(f"{self.url}/#/c/{conversation}")
        await self.shows(conversation, ".conversation > header")

    async def start(self, script, others=None, **settings):
        """Start a conversation on the shared stack, with a unique task that selects its script."""
        self.task = f"Task {new_id()}."
        self.scripts.update({self.task: script} | (others or {}))
        model = {"model": self.model.name, "base_url": self.model.url}
        return await start_conversation(self.log, self.workspace, self.task, **model, **settings)

    async def counted(self, conversation, kind):
        """Return the payloads of the conversation's events of this kind that are not void."""
        return payloads(await read_events(self.log, conversation), kind)

    async def api(self, method, path, body=None):
        """Send an API request that must succeed, and return its JSON."""
        headers = {"Authorization": f"Bearer {self.key}"}
        url = f"{self.url}/api/v1{path}"
        answer = await self.page.request.fetch(url, method=method, headers=headers, data=body)
        assert answer.ok, await answer.text()
        return await answer.json() if answer.status != 204 else None

    async def go(self, name):
        """Follow a link in the navigation bar."""
        await self.page.get_by_role("navigation").get_by_role("link", name=name).click()

    async def begin(self, task, **choices):
        """Start a conversation through the New task form, and return its id."""
        await self.press("New task")
        await self.page.get_by_label("What should the agent do?").fill(task)
        for label, value in choices.items():
            await self.page.get_by_label(label).select_option(value)
        await self.press("Start")
        await self.page.wait_for_url("**/c/*")
        return self.page.url.rpartition("/")[2]

    async def shows(self, text, within="main"):
        """Wait until the element that `within` selects contains the text."""
        await expect(self.page.locator(within)).to_contain_text(text)

    async def status(self, name):
        """Wait until the conversation's status badge shows `name`."""
        await self.shows(name, ".conversation > header .badge")

    async def faults(self):
        """Return the serious accessibility violations that axe finds, and any sideways scroll."""
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate((modules() / "axe-core/axe.min.js").read_text())
        violations = await self.page.evaluate(FIND_VIOLATIONS)
        wide = "[...document.querySelectorAll('html,main')].some(e => e.scrollWidth>e.clientWidth)"
        scrolling = ["it scrolls sideways"] if await self.page.evaluate(wide) else []
        return scrolling + [
            (each["id"], [node["html"][:200] for node in each["nodes"]])
            for each in violations
            if each["impact"] in ("serious", "critical")
        ]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    """The Chromium that a module's tests share. Each page has its own storage and cookies.

    Playwright is bound to one event loop, so the tests and their fixtures use the module's loop.
    """
    chromium = shutil.which("chromium", path=path_with_chromium())
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def bus():
    """A connection to the test's own embedded nats-server, on the browser's event loop."""
    async with open_bus(load()) as bus:
        yield bus


@pytest_asyncio.fixture(loop_scope="module")
async def console(browser, log, workspace):
    """A console with its own services. The test fails if the page has reported a problem."""
    async with AsyncExitStack() as exits:
        page = await browser.new_page(**PAGE_OPTIONS)
        exits.push_async_callback(page.context.close)
        console = ConsolePage(page, workspace, exits)
        exits.push_async_callback(console.kill_gateway)
        yield console
    assert console.complaints == []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _stack(browser, tmp_path_factory, _programs_on_path, _no_skills):
    """The services that a module's tests share."""
    root = tmp_path_factory.mktemp("console")
    (work := root / "work").mkdir()
    async with AsyncExitStack() as exits:
        with pytest.MonkeyPatch.context() as patch:
            isolate(patch, root / "data", _no_skills)
            bus = await exits.enter_async_context(open_bus(load()))
            stack = ConsolePage(await browser.new_page(), work, exits)
            exits.push_async_callback(stack.kill_gateway)
            stack.scripts = {}
            await stack.serve(bus.log, stack.scripts)
            await stack.page.close()
        yield stack


@pytest_asyncio.fixture(loop_scope="module")
async def shared(browser, _stack):
    """A console with a new page and workspace, on the services that the module shares."""
    page = await browser.new_page(**PAGE_OPTIONS, permissions=["clipboard-write"])
    console = copy(_stack)
    console.workspace = _stack.workspace / new_id()
    console.workspace.mkdir()
    console.attach(page)
    await console.sign_in()
    yield console
    await page.close()
    # What one test leaves waiting must not show in the next one's Inbox.
    conversations = ConversationStore(_stack.log)
    waiting = await conversations.list(ConversationListQuery(needs_approval=True, sub_agents=True))
    for each in waiting.conversations:
        await conversations.post(each.id, InterruptPayload())
    assert console.complaints == []
