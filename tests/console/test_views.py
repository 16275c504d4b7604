"""Checks every view, wide and narrow, light and dark, and leaves screenshots in `tmp_path`."""

import json

import pytest
from matplotlib.figure import Figure

from handrail.testing import Reply, call
from tests.support.bus import wait_until_idle
from tests.support.folders import repository
from tests.support.services import FINISH, sh

pytestmark = [pytest.mark.e2e, pytest.mark.asyncio(loop_scope="module")]

CODE = """def parse(text):
    hours, minutes = text.split(":")
    return int(hours) * 60 - int(minutes)
"""
TEST = 'from durations import parse\n\nassert parse("1:30") == 90, parse("1:30")\nprint("ok")\n'


def plan(done):
    titles = ["Reproduce the failure", "Fix the parser", "Push the branch"]
    statuses = ["done"] * done + ["in_progress", "todo", "todo"]
    items = [{"title": t, "status": s} for t, s in zip(titles, statuses, strict=False)]
    return call("task_tracker", command="plan", task_list=items)


EDIT = {"path": "durations.py", "old_str": "60 -", "new_str": "60 +"}
SCRIPTS = {
    "failing test": [
        Reply("I will run the test first.", [plan(0), sh("python3 -B test.py 2>&1 | tail -1")]),
        Reply(
            "`parse` **subtracts** the minutes, where it should add them.",
            [call("file_editor", command="str_replace", **EDIT), sh("python3 -B test.py")],
        ),
        [plan(2), sh("git push --force origin HEAD")],
    ],
    "Chart": [
        call("delegate", tasks=[{"task": "Find the timings."}, {"task": "Find the limits."}]),
        call("file_editor", command="view", path="chart.png"),
        call("finish", message="Builds are slower:\n\n| Week | Minutes |\n|---|---|\n| 1 | 3 |"),
    ],
    "Find": [FINISH],
}
SCREENS = {"wide": (1360, 860, "light"), "dark": (1360, 860, "dark"), "phone": (390, 800, "light")}


async def test_no_view_has_a_serious_accessibility_violation(console, log, workspace, tmp_path):
    page, faults = console.page, {}
    repository(workspace, {"durations.py": CODE, "test.py": TEST})
    (chart := Figure(figsize=(5, 2))).subplots().plot([3, 5, 4, 8, 9])
    chart.savefig(workspace / "chart.png")

    async def check_view(view):
        for screen, (width, height, scheme) in SCREENS.items():
            await page.set_viewport_size({"width": width, "height": height})
            await page.emulate_media(color_scheme=scheme)
            if found := await console.faults():
                faults[view, screen] = found
            await page.screenshot(path=tmp_path / f"{view}-{screen}.png")
        await page.set_viewport_size({"width": 1360, "height": 860})

    profiles = {"careful": {"model": "anthropic/claude-sonnet-4-5", "context_window": 200_000}}
    await console.serve(log, SCRIPTS, PROFILES=json.dumps(profiles), CONTEXT_WINDOW="128000")
    await console.shows("No conversations yet")
    await check_view("empty")
    await console.press("New task")
    await check_view("new")
    await page.keyboard.press("Escape")
    await wait_until_idle(
        log, await console.begin("Chart the build times.", **{"Ask before": "never"})
    )
    await console.shows("Find the limits.", "aside")
    await page.locator(".picture img").wait_for()
    await check_view("delegation")
    await console.press("Take over")
    await console.status("Taken over")
    await check_view("takeover")
    await console.go("Conversations")
    await console.begin("Make the failing test pass, and push.")
    await console.status("Needs approval")
    await check_view("conversation")
    for pane, word in [("Overview", "Plan"), ("Changes", "60 +"), ("Files", "test.py")]:
        await console.press(pane)
        await console.shows(word, "aside")
        await check_view(pane.lower())
    for view, word in [
        ("Conversations", "Chart the build"),
        ("Inbox", "git push"),
        ("Cluster", "Serving"),
        ("Settings", "careful"),
    ]:
        await console.go(view)
        await console.shows(word)
        await check_view(view.lower())
    await console.go("Automations")
    await console.shows("No automations yet")
    for name, source in [("nightly", "schedule"), ("on-a-comment", "github")]:
        await console.press("New automation")
        await page.get_by_label("Name").fill(name)
        await page.get_by_label("Starts on").select_option(source)
        await page.get_by_label("Task").fill("Find the limits.")
        for label in ("Signing secret", "Allowed senders") if source == "github" else ():
            await page.get_by_label(label).fill("made-up-value")
        await check_view(f"automation-{source}")
        await console.press("Save")
        await console.shows(name, f"[aria-label={name}]")
    await console.press("New automation")
    await page.get_by_label("Name").fill("nightly")
    await page.get_by_label("Task").fill("Something else.")
    await console.press("Save")
    await console.shows("nightly exists")
    await page.keyboard.press("Escape")
    await console.press("Run now")
    await console.shows("Finished", "[aria-label=nightly]")
    await page.get_by_label("on-a-comment").get_by_role("button", name="Turn off").click()
    await console.shows("Turn on", "[aria-label=on-a-comment]")
    await check_view("automations")
    await console.go("Settings")
    await console.press("Sign out")
    await check_view("sign-in")
    assert faults == {}
