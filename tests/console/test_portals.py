"""Opens a sandbox's port, editor and desktop from the console. The model is scripted."""

import pytest
from playwright.async_api import expect

from handrail.testing import call
from tests.support.desktop import path_with_desktop, path_with_editor
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import WAIT_SECONDS, eventually

pytestmark = [pytest.mark.e2e, pytest.mark.asyncio(loop_scope="module")]

SERVE = sh("python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000; do :; done")


async def open_tab(console, button):
    async with console.page.context.expect_page() as opening:
        await console.press(button)
    tab = await opening.value
    tab.set_default_timeout(WAIT_SECONDS * 1000)
    await tab.wait_for_url("http://p-*.localhost:*/**")
    return tab


async def test_a_page_served_by_the_agent_is_isolated_from_the_console(console, log, workspace):
    (workspace / "index.html").write_text("<h1>The shop</h1>")
    await console.serve(log, [SERVE, FINISH])
    await console.begin("Serve it.")
    await console.status("Finished")
    await console.page.get_by_label("A port that the agent serves").fill("8000")
    tab = await open_tab(console, "Preview")
    await expect(tab.locator("h1")).to_have_text("The shop")
    assert await tab.evaluate("[opener, localStorage.length, document.cookie]") == [None, 0, ""]
    assert await tab.evaluate("fetch('/api/v1/site').then(answer => answer.status)") == 404
    await console.shows("asked for port 8000", ".transcript")
    await tab.reload()
    await expect(tab.locator("h1")).to_have_text("The shop")

    await console.press("Editor")
    await console.shows("openvscode-server is not in the runtime's PATH. Install it:")


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_editor_opens_on_the_workspace(console, log, workspace, monkeypatch):
    monkeypatch.setenv("PATH", path_with_editor())
    await console.serve(
        log, [sh(f"echo by the agent > notes.txt; {BLOCKING_COMMAND}; cat notes.txt"), FINISH]
    )
    await console.begin("Write.")
    await eventually((workspace / "begun").exists)
    tab = await open_tab(console, "Editor")
    await tab.get_by_role("treeitem", name="notes.txt").click()
    await tab.locator(".view-line", has_text="agent").click()
    await tab.keyboard.press("End")
    await tab.keyboard.type(", and by me.")
    await tab.keyboard.press("Control+s")
    await eventually(lambda: "by me." in (workspace / "notes.txt").read_text())
    (workspace / "go").touch()
    await console.status("Finished")
    assert "by the agent, and by me." in tool_results(console.model)[0]


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_desktop_shows_the_agents_browser(console, log, workspace, monkeypatch):
    monkeypatch.setenv("PATH", path_with_desktop())
    page = "<body style='background: #00f; height: 100vh' onclick='fetch(`/clicked`)'>"
    (workspace / "index.html").write_text(page)
    serve = sh(SERVE.arguments["command"].replace("/dev/null", "requests"))
    await console.serve(log, [serve, call("browser", code="goto('http://localhost:8000')"), FINISH])
    await console.begin("Look.")
    await console.status("Finished")
    tab = await open_tab(console, "Desktop")
    screen = tab.locator("#noVNC_container canvas")
    middle = "canvas => [...canvas.getContext('2d').getImageData(600, 400, 1, 1).data]"

    async def is_blue():
        red, green, blue, _ = await screen.evaluate(middle)
        return red + green < 20 < 235 < blue

    await eventually(is_blue)
    await screen.click()
    await eventually(lambda: "/clicked" in (workspace / "requests").read_text())
