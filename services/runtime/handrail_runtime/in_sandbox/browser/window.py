"""The tabs, and what happens in them unasked: dialogs, popups, downloads, errors and hangs."""

import asyncio
import os
import re
import tempfile
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from playwright.async_api import (
    BrowserContext,
    ConsoleMessage,
    Dialog,
    Download,
    Error,
    Page,
    Route,
)

from .common import BrowserActionError, BrowserLimits, Json, PageTimeoutError, until, with_timeout
from .tab import BrowserTab


class BrowserTabManager:
    """Keeps the open tabs, and collects the events in them that the model should hear of."""

    def __init__(self, context: BrowserContext, limits: BrowserLimits) -> None:
        self.context, self.limits = context, limits
        self.tabs: list[BrowserTab] = []
        self.files: set[str] = set()
        """The files that a call has named. Only these may be shown as a page."""
        self.accepting: list[str | None] = []
        """What to answer dialogs with, if they are to be accepted."""
        self._recent: list[BrowserTab] = []
        self._events: dict[str, None] = {}
        self._errors: dict[str, None] = {}
        self._opening = 0
        self._downloads: dict[Download, bool] = {}
        """The downloads that are under way, and whether the current action waits for each."""

    async def open(self) -> None:
        self.context.set_default_timeout(self.limits.action_seconds * 1000)
        self.context.set_default_navigation_timeout(self.limits.load_seconds * 1000)
        self.context.on("page", self._adopt)
        self.context.on("dialog", self._answer)
        self.context.on("console", self._logged)
        self.context.on("weberror", lambda event: self._error(f"Uncaught error: {event.error}"))
        await self.context.route(re.compile("^file:"), self._guard_file)

    async def current(self) -> BrowserTab:
        for tab in [tab for tab in self.tabs if tab.is_closed]:
            if tab.crashed:
                self.note(f"The tab with {tab.page.url} crashed, and was closed.")
            await self.close(tab)
        return self._recent[-1] if self._recent else await self.new_tab()

    async def new_tab(self) -> BrowserTab:
        if len(self.context.pages) >= self.limits.tabs:
            raise BrowserActionError(f"{self.limits.tabs} tabs are open. Close one first")
        page = await self.context.new_page()
        await until(self.limits.load_seconds, lambda: any(tab.page is page for tab in self.tabs))
        return self._recent[-1]

    def focus(self, tab: BrowserTab) -> None:
        self._recent = [*(each for each in self._recent if each is not tab), tab]

    async def close(self, tab: BrowserTab) -> None:
        self.tabs.remove(tab)
        self._recent.remove(tab)
        with suppress(PageTimeoutError, Error):
            await with_timeout(self.limits.action_seconds, tab.page.close())

    def begin(self, tab: BrowserTab) -> None:
        """Start an action. It will not wait for downloads or requests that began before it."""
        self._downloads = dict.fromkeys(self._downloads, False)
        tab.forget_requests()

    async def wait_until_loaded(self, tab: BrowserTab) -> None:
        await tab.wait_until_loaded()
        await until(
            self.limits.load_seconds, lambda: not (self._opening or any(self._downloads.values()))
        )

    async def responsive(self) -> BrowserTab:
        """Return the current tab, after stopping whatever keeps it from answering."""
        tab = await self.current()
        if await tab.is_responsive():
            return tab
        if tab.loading:  # a page that waits for its successor does not answer
            await tab.stop("Page.stopLoading")
            if await tab.is_responsive():
                return tab
        if not tab.is_closed:
            await tab.stop("Runtime.terminateExecution")
            if await tab.is_responsive():
                self.note("A script kept the page busy and was stopped. The page may be broken.")
                return tab
        if not tab.is_closed:
            await self.give_up(tab)
        return await self.current()

    async def give_up(self, tab: BrowserTab) -> None:
        self.note(f"The tab with {tab.page.url} did not answer, and was closed.")
        await self.close(tab)

    async def list_tabs(self) -> list[Json]:
        limit = self.limits.tree_chars
        titles = await asyncio.gather(*(tab.title() for tab in self.tabs))
        return [
            {"url": tab.page.url[:limit], "title": title, "current": tab is self._recent[-1]}
            for tab, title in zip(self.tabs, titles, strict=False)
        ]

    def note(self, event: str) -> None:
        self._keep(self._events, event)

    def take_events(self) -> list[str]:
        events = [*self._events, *self._errors]
        self._events, self._errors = {}, {}
        if self._downloads:
            events.append("A download is still under way.")
        return events

    def _error(self, text: str) -> None:
        self._keep(self._errors, text)

    def _keep(self, kept: dict[str, None], text: str) -> None:
        kept[text[: self.limits.tree_chars] if len(kept) < self.limits.events else "And more."] = (
            None
        )

    def _logged(self, message: ConsoleMessage) -> None:
        url = message.location.get("url", "")
        if message.type == "error" and not url.endswith("/favicon.ico"):
            self._error(f"Console error: {message.text}" + (f" ({url})" if url else ""))

    async def _adopt(self, page: Page) -> None:
        self._opening += 1
        try:
            with suppress(Error):  # it has closed already
                page.on("download", self._save)
                if len(self.tabs) + self._opening > self.limits.tabs:
                    self.note(f"A popup was closed, as {self.limits.tabs} tabs are open.")
                    await page.close()
                    return
                tab = BrowserTab(page, await self.context.new_cdp_session(page), self.limits)
                with suppress(PageTimeoutError, Error):
                    await with_timeout(self.limits.action_seconds, tab.attach())
                self.tabs.append(tab)
                self.focus(tab)
        finally:
            self._opening -= 1
            for each in self.tabs:
                each.popups = max(0, each.popups - 1)

    async def _answer(self, dialog: Dialog) -> None:
        message = f'The {dialog.type} dialog "{dialog.message}" was'
        with suppress(Error):
            if self.accepting or dialog.type in ("alert", "beforeunload"):
                self.note(f"{message} accepted.")
                text = self.accepting[-1] if self.accepting else None
                await dialog.accept(dialog.default_value if text is None else text)
            else:
                self.note(f"{message} dismissed. To accept it, call accept_dialogs() first.")
                await dialog.dismiss()

    async def _save(self, download: Download) -> None:
        name = os.path.basename(download.suggested_filename)
        self._downloads[download] = True
        try:
            path = os.path.join(tempfile.mkdtemp(prefix="download-"), name)
            os.replace(await download.path(), path)
            self.note(f"Downloaded {path}")
        except (Error, OSError) as error:
            self.note(f"The download of {name} failed: {error}")
        finally:
            del self._downloads[download]

    async def _guard_file(self, route: Route) -> None:
        """A link or a frame must not show a file that no policy rule has seen."""
        request = route.request
        with suppress(Error):
            if request.is_navigation_request() and path_of(request.url) not in self.files:
                self.note(f"{request.url} was not opened. A file must first be named in goto().")
                await route.abort("aborted")
            else:
                await route.continue_()


def path_of(url: str) -> str:
    return os.path.normpath(unquote(urlsplit(url).path))
