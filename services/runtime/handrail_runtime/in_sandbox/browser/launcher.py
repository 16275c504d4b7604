"""Finds a Chromium, and starts it so that only its pages reach the network."""

import os
import re
import shutil

from playwright.async_api import Browser, BrowserContext, Error, Playwright

from .common import BrowserActionError

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
NOWHERE = "nowhere.invalid"
OWN_HOSTS = "localhost,*.localhost,127.0.0.1,0.0.0.0,[::1]"
FLAGS = [
    "--disable-background-networking",
    # The flag above stops only some of the browser's own requests. The rest fail at this proxy,
    # whose name never resolves.
    f"--proxy-server=http://{NOWHERE}",
    f"--host-resolver-rules=MAP {NOWHERE} ~NOTFOUND",
    # Autofill's queries about a page's forms would otherwise use the page's proxy.
    f"--autofill-server-url=https://{NOWHERE}/",
    # Keep all the frames of a tab in one process, where one session can read them.
    "--disable-site-isolation-trials",
    "--disable-smooth-scrolling",
    "--disable-gpu",
]
# With only loopback Chromium says that it is offline, and many applications then fetch nothing.
_ONLINE = "Object.defineProperty(Navigator.prototype, 'onLine', {get: () => true})"


class ChromiumMissingError(Exception):
    """No Chromium is installed."""


async def launch(playwright: Playwright) -> Browser:
    """Try each Chromium on PATH, as one may be a stub for a snap, and then Playwright's own."""
    # A socket is made in TMPDIR, and its path must be short.
    env: dict[str, str | float | bool] = {**os.environ, "HOME": os.getcwd(), "TMPDIR": "."}
    causes = []
    for program in [*filter(None, map(shutil.which, PROGRAMS)), None]:
        try:
            return await playwright.chromium.launch(
                executable_path=program, args=FLAGS, env=env, headless=not env.get("DISPLAY")
            )
        except Error as error:
            if program or "Executable doesn't exist" not in error.message:
                error_lines = (
                    re.findall(r"\[err\] (.+)", error.message) or error.message.splitlines()[:1]
                )
                causes.append(f"{program or 'Chromium'} did not start: {error_lines[-1]}")
    raise BrowserActionError(causes[0]) if causes else ChromiumMissingError()


async def new_context(browser: Browser) -> BrowserContext:
    """Make a context whose pages use the sandbox's proxy, if there is one."""
    proxy = os.environ.get("HTTPS_PROXY")
    direct = f"<-loopback>,{OWN_HOSTS},{NOWHERE}" if proxy else f"{OWN_HOSTS},*"
    context = await browser.new_context(
        viewport={"width": 1280, "height": 720},
        proxy={"server": proxy or f"http://{NOWHERE}", "bypass": direct},
    )
    await context.add_init_script(_ONLINE)
    return context


async def process_of(browser: Browser) -> int:
    session = await browser.new_browser_cdp_session()
    listed = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
    return int(next(each["id"] for each in listed if each["type"] == "browser"))
