import asyncio
import os
import shutil
import socket
import sys
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from handrail.testing import ScriptedModel
from tests.console.building import modules
from tests.support.chromium import path_with_chromium
from tests.support.stack import WORKERS, serving
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


class Console:
    """A page in Chromium, before a gateway that is a process of its own."""

    key = "a key+/="

    def __init__(self, page, workspace, exits):
        self.page, self.workspace, self._exits = page, workspace, exits
        self.complaints, self.gateway = [], None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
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
        await self._exits.enter_async_context(serving(log, *WORKERS, "persister"))
        model = {"model": self.model.name, "base_url": self.model.url}
        await self._exits.enter_async_context(serving(log, "automation", **model))
        ours = {"MODEL": self.model.name, "BASE_URL": self.model.url, "API_KEY": self.key} | env
        ours["WORKSPACE_ROOT"] = str(self.workspace)
        self._env = os.environ | {f"HANDRAIL_{name}": value for name, value in ours.items()}
        await self.start_gateway()
        await self.page.goto(f"{self.url}/#key=a%20key%2B%2F%3D")

    async def start_gateway(self):
        command = [sys.executable, "-m", "handrail", "serve", "gateway", "--port", str(self.port)]
        self.gateway = await asyncio.create_subprocess_exec(*command, env=self._env, stdout=-1)
        assert b"ready" in await self.gateway.stdout.readline()

    async def kill_gateway(self):
        if self.gateway and self.gateway.returncode is None:
            self.gateway.kill()
            await self.gateway.communicate()

    async def press(self, name):
        await self.page.get_by_role("button", name=name, exact=True).click()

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


@pytest.fixture
async def console(log, workspace):
    chromium = shutil.which("chromium", path=path_with_chromium())
    async with AsyncExitStack() as exits:
        playwright = await exits.enter_async_context(async_playwright())
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = await playwright.chromium.launch(executable_path=chromium, args=quiet)
        exits.push_async_callback(browser.close)
        page = await browser.new_page(viewport={"width": 1360, "height": 860})
        console = Console(page, workspace, exits)
        exits.push_async_callback(console.kill_gateway)
        yield console
    assert console.complaints == []
