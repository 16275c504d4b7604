"""Tests of pages that hang, browser crashes, interrupts and missing dependencies."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from handrail_schemas import limits
from tests.support.folders import write
from tests.support.processes import is_running, kill, processes_under
from tests.support.waiting import eventually


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


async def assert_still_works(browser):
    page = await browser.open("<button onclick='this.append(1)'>Fine</button>")
    assert (await browser(f"click({page.one('button')})")).one("button").name == "Fine1"


def started_with(folder, argument):
    found = []
    for process in processes_under(folder):
        with suppress(psutil.Error):
            found += [process] * (argument in " ".join(process.cmdline()).split())
    return found


def chromium(folder):
    """Return Chromium's main process, which unlike the others has no type argument."""
    every = started_with(folder, "--disable-background-networking")
    return [each for each in every if "--type=" not in " ".join(each.cmdline())]


async def start_hanging_call(browser, *actions, outcome):
    """Start a call, and wait until the server has received its request for /never."""
    (asked := browser.workspace / "asked").unlink(missing_ok=True)
    call = asyncio.create_task(browser(*actions, outcome=outcome))
    await eventually(lambda: asked.exists() or call.done())
    return call


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<h1>So far</h1><img src=/never>", 'heading "So far"'),
        slow("<h1>So far</h1><script src=/never></script>", 'heading "So far"'),
        slow("<script>location = '/never'</script>", "did not"),
        slow("<script>for (;;);</script>", "A script kept the page busy and was stopped."),
        slow("<script>for (;;) alert(1)</script>", 'The alert dialog "1" was accepted.'),
        slow("<script>setInterval(() => { for (;;); }); for (;;);</script>", "and was closed."),
    ],
)
async def test_a_page_that_never_loads_times_out(start_browser, monkeypatch, html, expected):
    monkeypatch.setattr(limits, "BROWSER_LOAD_SECONDS", 6)
    async with start_browser() as browser:
        await browser.open(html, outcome="timeout")
        assert ("within 6 seconds." in browser.output, expected in browser.output) == (True, True)
        await assert_still_works(browser)


async def test_a_click_that_starts_an_endless_loop_times_out_and_the_page_is_kept(start_browser):
    async with start_browser() as browser:
        page = await browser.open("<input value=kept><button onclick='for (;;);'>Spin</button>")
        page = await browser(f"click({page.one('button')})", outcome="timeout")
        assert "A script kept the page busy and was stopped." in browser.output
        assert page.one("textbox").value == "kept"
        await assert_still_works(browser)


@pytest.mark.slow
async def test_an_endless_download_holds_up_only_its_own_action(start_browser, monkeypatch):
    monkeypatch.setattr(limits, "BROWSER_LOAD_SECONDS", 6)
    async with start_browser() as browser:
        await browser(f"goto('{browser.url}/endless')")
        assert "A download is still under way." in browser.output
        await browser(*["mouse_move(1, 1)"] * limits.BROWSER_ACTIONS)


async def test_an_interrupt_ends_the_call_and_keeps_the_browser(start_browser):
    async with start_browser() as browser:
        field = (await browser.open("<input oninput=\"fetch('/never')\">")).one("textbox")
        for action in (f"goto('{browser.url}/never')", f"keyboard_type('{'x' * 50_000}')"):
            actions = f"focus({field})", action, "tab_close()"
            call = await start_hanging_call(browser, *actions, outcome="interrupted")
            browser.sandbox.interrupt(browser.sandbox.claim)
            await call
        assert (typed := (await browser()).one("textbox")).id == field.id
        assert (await browser("noop(200)")).one("textbox").value == typed.value != ""


async def test_after_a_crash_the_model_is_told_and_gets_a_new_browser(start_browser, tmp_path):
    async with start_browser() as browser:
        await browser.open("First")
        kill(started_with(tmp_path, "--type=renderer"))
        await browser.until(lambda _: "crashed, and was closed." in browser.output)

        call = await start_hanging_call(browser, f"goto('{browser.url}/never')", outcome="unknown")
        kill(chromium(tmp_path))
        await call
        assert "The browser crashed, and it is not known which actions" in browser.result.notes[0]
        await browser()

        kill(old := started_with(tmp_path, "run-driver"))
        await eventually(lambda: not any(map(is_running, old)))
        await browser()
        assert browser.result.notes == [
            "The browser had ended. This is a new one, with no old tabs."
        ]
        await assert_still_works(browser)
        await eventually(lambda: len(started_with(tmp_path, "run-driver")) == 1)


@pytest.mark.slow
async def test_a_frozen_browser_is_replaced(start_browser, tmp_path):
    async with start_browser() as browser:
        await browser()
        [frozen] = chromium(tmp_path)
        frozen.suspend()
        await assert_still_works(browser)
        assert not is_running(frozen)


@pytest.mark.parametrize("kind", ["local", slow("bwrap")])
async def test_the_browser_starts_on_demand_and_ends_with_the_sandbox(
    start_browser, tmp_path, kind
):
    async with start_browser(kind) as browser:
        assert chromium(tmp_path) == []
        await assert_still_works(browser)
        assert len(chromium(tmp_path)) == 1
        everything = processes_under(tmp_path)
        assert sorted(os.listdir(browser.workspace))[1:] == ["port", "server.py"]
    await eventually(lambda: not any(map(is_running, everything)))


def with_broken_chromium(folder):
    """Hide any real Chromium behind stubs that fail, like the stub for a snap."""
    names = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"]
    write(folder, dict.fromkeys(names, "#!/bin/sh\necho 'needs the snap' >&2; exit 1"))
    for name in names:
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


async def failure_message(start_browser, change):
    async with start_browser(change=change) as browser:
        await browser(outcome="failed")
        assert "\n" not in browser.output
        return browser.output


async def test_a_missing_chromium_is_reported_with_how_to_install_it(start_browser, tmp_path):
    def change(plan):
        (programs := tmp_path / "site/bin").mkdir()
        for name in os.listdir("/usr/bin"):
            if "chrom" not in name:
                (programs / name).symlink_to(f"/usr/bin/{name}")
        return {"env": plan.env | {"PATH": str(programs), "PLAYWRIGHT_BROWSERS_PATH": "/none"}}

    assert "needs Chromium. Install it: apt install" in await failure_message(start_browser, change)


async def test_a_chromium_that_does_not_start_is_reported(start_browser, tmp_path):
    def change(plan):
        path = with_broken_chromium(tmp_path / "site/bin")
        return {"env": plan.env | {"PATH": path, "PLAYWRIGHT_BROWSERS_PATH": "/none"}}

    assert (await failure_message(start_browser, change)).endswith(
        "/chromium did not start: needs the snap"
    )


@pytest.mark.parametrize(
    ("has_own_python", "expected"),
    [(True, "-m pip install playwright"), (False, "Playwright and Chromium in the image. Add: ")],
)
async def test_a_missing_playwright_is_reported_with_how_to_install_it(
    start_browser, tmp_path, has_own_python, expected
):
    def change(plan):
        bare = tmp_path / "site/bare"
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", "--copies", bare], check=True
        )
        env = plan.env | {"PATH": f"{bare}/bin:{plan.env['PATH']}"}
        return {"env": env, "own_python": f"{bare}/bin/python" * has_own_python}

    assert expected in await failure_message(start_browser, change)


async def test_a_playwright_driver_that_does_not_start_is_reported(start_browser, tmp_path):
    def change(plan):
        (driver := tmp_path / "site/node").write_text("#!/bin/sh\necho libatomic is missing >&2")
        driver.chmod(0o755)
        return {"env": plan.env | {"PLAYWRIGHT_NODEJS_PATH": str(driver)}}

    assert (await failure_message(start_browser, change)).endswith(
        "did not start: libatomic is missing"
    )
