"""Answers the supervisor's requests to start the browser, take an action or read the page."""

import asyncio
import re
from contextlib import suppress

from playwright.async_api import Error, TimeoutError as PlaywrightTimeout, async_playwright

from .actions import BrowserActions
from .common import BrowserActionError, BrowserLimits, Json, PageTimeoutError, with_timeout
from .launcher import ChromiumMissingError, launch, new_context, process_of
from .tab import BrowserTab
from .window import BrowserTabManager

# These actions are also the way out of a tab that does not answer.
_NEED_NO_PAGE = ("new_tab", "tab_focus", "tab_close", "accept_dialogs")
_MAY_TAKE_LONG = ("goto", "go_back", "go_forward", "reload", "new_tab", "noop", "keyboard_type")
# Playwright's log quotes parts of the page, cut short where no secret could be found in them.
_OBSTACLES = {
    "intercepts pointer events": "another element covers it",
    "element is not visible": "it is not visible",
    "element is not enabled": "it is disabled",
    "element is not editable": "it is read-only",
    "element is not stable": "it keeps moving",
    "outside of the viewport": "it is outside the window",
    "did not find some options": "it has no such option",
    'event "filechooser"': "it does not ask for a file",
}
_NO_WAY = "the sandbox's network policy refused the host, or nothing answered"
_REFUSED = r"net::ERR_(TUNNEL_CONNECTION_FAILED|INTERNET_DISCONNECTED)"


class BrowserSession:
    """The running browser. Each public coroutine answers the request of the same name."""

    _window: BrowserTabManager

    async def start(self, limits: Json) -> Json:
        try:
            self._browser = await launch(await async_playwright().start())
        except ChromiumMissingError:
            return {"missing": "chromium"}
        except BrowserActionError as error:
            return {"error": str(error)}
        self._window = BrowserTabManager(await new_context(self._browser), BrowserLimits(**limits))
        await self._window.open()
        await self._window.new_tab()
        return {"pid": await process_of(self._browser)}

    @property
    def crashed(self) -> bool:
        return hasattr(self, "_window") and not self._browser.is_connected()

    async def begin(self) -> Json:
        """Prepare for each call after the first, and check that the browser is still there."""
        self._window.accepting.clear()
        await self._window.context.cookies("http://localhost")
        return {}

    async def act(self, action: str, arguments: Json, sites: list[str]) -> Json:
        window, limits = self._window, self._window.limits
        tab = await (window.current() if action in _NEED_NO_PAGE else window.responsive())
        window.begin(tab)
        long = action in _MAY_TAKE_LONG
        seconds = limits.action_seconds + (limits.load_seconds if long else limits.action_seconds)
        try:
            work = getattr(BrowserActions(window, tab, sites), action)(**arguments)
            if (text := await with_timeout(seconds, work)) is not None:
                return {"text": text[: limits.text_chars], "partial": len(text) > limits.text_chars}
            if action not in _NEED_NO_PAGE:
                await window.wait_until_loaded(tab)
        except asyncio.CancelledError:
            if tab.loading:
                await tab.stop("Page.stopLoading")
            raise
        except (BrowserActionError, Error) as error:
            if tab.page.is_closed() and not self.crashed and not long:
                return {}  # a button in a popup may well close the popup
            return await self._error_reply(error, long)
        return {}

    async def _error_reply(self, error: BrowserActionError | Error, navigating: bool) -> Json:
        limits, message = self._window.limits, str(error)
        late = isinstance(error, PageTimeoutError | PlaywrightTimeout)
        if isinstance(error, PlaywrightTimeout):
            at, obstacle = max((message.rfind(sign), why) for sign, why in _OBSTACLES.items())
            if at >= 0 and "performing click action" not in message[at:]:
                return {"error": obstacle}
            seconds = limits.load_seconds if navigating else limits.action_seconds
            label = "server" if navigating else "page"
            message = f"the {label} did not answer within {seconds:g} seconds"
        tab = await self._window.current()
        if late and tab.loading:
            await tab.stop("Page.stopLoading")
        elif navigating:
            with suppress(
                PageTimeoutError
            ):  # or the error page would cut the next navigation short
                await tab.wait_until_loaded()
        message = re.sub(r"^\w+\.\w+: (Error: )*", "", message.partition("\n")[0])
        return {"error": re.sub(_REFUSED, _NO_WAY, message), "late": late}

    async def look(self, tree: bool, secrets: bool) -> Json:
        window, seen = self._window, {}
        window.accepting.clear()
        for last in (False, True):  # a page may move on, or hang, while it is read
            tab = await window.responsive()
            try:
                seen = await with_timeout(
                    window.limits.load_seconds, self._read(tab, tree, secrets)
                )
                break
            except (PageTimeoutError, Error):
                if last and not tab.is_closed and not await tab.is_responsive():
                    await window.give_up(tab)
                elif last:
                    window.note("The page could not be read. It may be too large: try get_text().")
        await window.current()
        return seen | {"tabs": await window.list_tabs(), "events": window.take_events()}

    async def _read(self, tab: BrowserTab, with_tree: bool, secrets: bool) -> Json:
        limit = self._window.limits.text_chars
        await tab.page.bring_to_front()
        before = (await tab.layout()).drawn_text() if secrets else ""
        seen: Json = {"screenshot": await tab.screenshot()}
        frames, layout = await tab.frames(), await tab.layout()
        seen |= {"scrolled": layout.scrolled, "height": layout.height}
        drawn = before + layout.drawn_text() if secrets else ""
        if with_tree or secrets:
            tree, partial = await tab.tree(layout, frames)
            seen |= {"text": tree[:limit], "partial": partial}
        return seen | {"drawn": drawn if len(drawn) <= limit else None}
