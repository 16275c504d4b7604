"""The actions that the model can take in the browser."""

import asyncio
import os
import re
from collections.abc import Awaitable
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import ElementHandle, Error

from .common import BrowserActionError, with_timeout
from .tab import BrowserTab
from .window import BrowserTabManager, path_of

DRAG_STEPS = 10
_IS_FILE_INPUT = "element => (element.control ?? element).type === 'file'"
_TEXT = "element => element.innerText ?? element.textContent"
# A styled checkbox is hidden behind its label, so the label is clicked, unless it holds a link or a
# button that would take the click.
_WHAT_IS_DRAWN = """box => {
    if (!box.matches('input[type=checkbox], input[type=radio]') || box.disabled) return box
    box.scrollIntoView({block: 'nearest', inline: 'nearest', behavior: 'instant'})
    const {x, y, width, height} = box.getBoundingClientRect()
    if (box.getRootNode().elementFromPoint(x + width / 2, y + height / 2) === box) return box
    return [...box.labels].find(label => !label.querySelector('a[href], button')) ?? box
}"""


class BrowserActions:
    """Each public method is one browser action, and takes the arguments that the parser gives."""

    def __init__(self, window: BrowserTabManager, tab: BrowserTab, sites: list[str]) -> None:
        self._window, self._tab, self._page, self._sites = window, tab, tab.page, sites

    async def goto(self, url: str) -> None:
        if url.startswith("file:"):
            self._window.files.add(path_of(url))
        await self._navigate(self._page.goto(url, wait_until="commit"))

    async def go_back(self) -> None:
        await self._travel(-1)

    async def go_forward(self) -> None:
        await self._travel(1)

    async def reload(self) -> None:
        await self._may_act_here()
        await self._navigate(self._page.reload(wait_until="commit"))

    async def new_tab(self, url: str) -> None:
        tab = await self._window.new_tab()
        await BrowserActions(self._window, tab, self._sites).goto(url)
        await tab.wait_until_loaded()

    async def tab_focus(self, index: int) -> None:
        if index >= len(self._window.tabs):
            raise BrowserActionError(f"there is no tab {index}")
        self._window.focus(self._window.tabs[index])

    async def tab_close(self) -> None:
        await self._window.close(self._tab)

    async def set_viewport(self, width: int, height: int) -> None:
        await self._page.set_viewport_size({"width": width, "height": height})

    async def noop(self, wait_ms: float) -> None:
        await asyncio.sleep(wait_ms / 1000)

    async def accept_dialogs(self, text: str | None) -> None:
        self._window.accepting.append(text)

    async def get_text(self, bid: str | None) -> str:
        if bid:
            return str(await (await self._find(bid)).evaluate(_TEXT))
        return str(await self._page.evaluate(f"({_TEXT})(document.body ?? document.firstChild)"))

    async def get_html(self, bid: str | None) -> str:
        if bid:
            return str(await (await self._find(bid)).evaluate("element => element.outerHTML"))
        return await self._page.content()

    async def scroll(self, delta_x: float, delta_y: float, bid: str | None) -> None:
        if bid:
            await self.hover(bid)
        elif size := self._page.viewport_size:
            before = await self._page.evaluate("[scrollX, scrollY]")
            script = "([left, top]) => scrollBy({left, top, behavior: 'instant'})"
            await self._page.evaluate(script, [delta_x, delta_y])
            if before != await self._page.evaluate("[scrollX, scrollY]"):
                return
            # Many applications scroll a pane, and never the page.
            await self._page.mouse.move(size["width"] / 2, size["height"] / 2)
        await self._page.mouse.wheel(delta_x, delta_y)

    async def hover(self, bid: str) -> None:
        await (await self._find(bid)).hover()

    async def click(self, bid: str, **options: Any) -> None:
        element = await self._target(bid)
        drawn = (await element.evaluate_handle(_WHAT_IS_DRAWN)).as_element()
        await (drawn or element).click(**options, no_wait_after=True)

    async def dblclick(self, bid: str, **options: Any) -> None:
        await (await self._target(bid)).dblclick(**options)

    async def focus(self, bid: str) -> None:
        await (await self._target(bid)).focus()

    async def clear(self, bid: str) -> None:
        await self.fill(bid, "")

    async def fill(self, bid: str, value: str) -> None:
        await (await self._target(bid)).fill(value)

    async def select_option(self, bid: str, options: list[str]) -> None:
        await (await self._target(bid)).select_option(options)

    async def press(self, bid: str, key_comb: str) -> None:
        await (await self._target(bid)).press(key_comb, no_wait_after=True)

    async def drag_and_drop(self, from_bid: str, to_bid: str) -> None:
        source, target = await self._target(from_bid), await self._target(to_bid)
        await source.hover()
        await self._page.mouse.down()
        try:
            await target.scroll_into_view_if_needed()
            if not (box := await target.bounding_box()):
                raise BrowserActionError(f"element {to_bid} is not visible")
            x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            await self._page.mouse.move(x, y, steps=DRAG_STEPS)
        finally:
            await self._page.mouse.up()

    async def upload_file(self, bid: str, file: list[str]) -> None:
        if missing := [path for path in file if not os.path.isfile(path)]:
            raise BrowserActionError(f"{missing[0]} is not a file")
        element = await self._target(bid)
        if await element.evaluate(_IS_FILE_INPUT):
            await element.set_input_files(file)
            return
        async with self._page.expect_file_chooser() as opened:
            await element.click()
        await (await opened.value).set_files(file)

    async def mouse_move(self, x: float, y: float) -> None:
        await self._page.mouse.move(x, y)

    async def mouse_click(self, x: float, y: float, button: Any) -> None:
        await self._may_act_at(x, y)
        await self._page.mouse.click(x, y, button=button)

    async def mouse_drag_and_drop(
        self, from_x: float, from_y: float, to_x: float, to_y: float
    ) -> None:
        await self._may_act_at(from_x, from_y)
        await self._may_act_at(to_x, to_y)
        await self._page.mouse.move(from_x, from_y)
        await self._page.mouse.down()
        await self._page.mouse.move(to_x, to_y, steps=DRAG_STEPS)
        await self._page.mouse.up()

    async def keyboard_press(self, key: str) -> None:
        await self._may_type()
        await self._page.keyboard.press(key)

    async def keyboard_type(self, text: str) -> None:
        await self._may_type()
        for character in text:  # or Playwright would type on after an interrupt
            await self._page.keyboard.type(character)

    async def _navigate(self, navigation: Awaitable[object]) -> None:
        try:
            await navigation
        except Error as error:
            if "Download is starting" not in error.message:
                raise

    async def _travel(self, steps: int) -> None:
        history = await self._tab.send("Page.getNavigationHistory")
        if not 0 <= history["currentIndex"] + steps < len(history["entries"]):
            raise BrowserActionError("there is no such page in this tab's history")
        go = self._page.go_back if steps < 0 else self._page.go_forward
        await self._navigate(go(wait_until="commit"))

    async def _find(self, bid: str) -> ElementHandle:
        return await with_timeout(self._window.limits.action_seconds, self._tab.element(bid))

    async def _target(self, bid: str) -> ElementHandle:
        element = await self._find(bid)
        await self._may_act_here()
        frame = await element.owner_frame()
        while frame:
            self._may_act(frame.url)
            frame = frame.parent_frame
        return element

    async def _may_act_at(self, x: float, y: float) -> None:
        await self._may_act_here()
        view = (await self._tab.send("Page.getLayoutMetrics"))["cssLayoutViewport"]
        point = {"x": round(x + view["pageX"]), "y": round(y + view["pageY"])}
        try:
            hit = await self._tab.send("DOM.getNodeForLocation", point)
        except Error:
            raise BrowserActionError(f"there is nothing at {x:g}, {y:g} in the window") from None
        frames = await self._tab.frames()
        self._may_act(frames[hit["frameId"]]["url"])
        node = await self._tab.send("DOM.describeNode", {"backendNodeId": hit["backendNodeId"]})
        # the frame is in another process
        if node["node"].get("frameId", hit["frameId"]) not in frames:
            for frame in self._page.frames:
                self._may_act(frame.url)

    async def _may_type(self) -> None:
        await self._may_act_here()
        for frame in self._page.frames[1:]:
            if frame.url and self._outside_host(frame.url):
                holder = await frame.frame_element()
                if await holder.evaluate("frame => frame.getRootNode().activeElement === frame"):
                    self._may_act(frame.url)

    async def _may_act_here(self) -> None:
        """A popup without an address belongs to the page that opened it."""
        page = self._page
        while page.url.startswith("about:") and (opener := await page.opener()):
            page = opener
        self._may_act(page.url)

    def _may_act(self, url: str) -> None:
        if host := self._outside_host(url):
            raise BrowserActionError(
                f"{host} is an outside site. To act on it, begin with on_site('{host}')"
            )

    def _outside_host(self, url: str) -> str | None:
        parts = urlsplit(url.removeprefix("blob:"))
        host = parts.hostname if parts.scheme in ("http", "https") else None
        known = host in self._sites or re.fullmatch(self._window.limits.local_hosts, host or "")
        return None if known else host
