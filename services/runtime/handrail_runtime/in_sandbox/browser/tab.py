"""One browser tab: its elements' ids, waiting for its page to settle, and stopping a hung page."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from playwright.async_api import CDPSession, ElementHandle, Error, Frame, Page, Request

from .common import BrowserActionError, BrowserLimits, Json, PageTimeoutError, until, with_timeout
from .layout import STYLES, DomLayoutNode, DomSnapshotLayout
from .tree import AccessibilityTreeRenderer

QUIET_SECONDS = 0.08
FETCH_SECONDS = 2
ROUNDS = 4
_TURN = "new Promise(done => setTimeout(done))"
_PUT = "function (key) { if (this.isConnected) globalThis[key] = this; return this.isConnected }"
_TAKE = "key => { const found = globalThis[key]; delete globalThis[key]; return found }"
_numbers = count(1)


class BrowserTab:
    """A Playwright page with its DevTools session and the ids that its elements were given."""

    def __init__(self, page: Page, session: CDPSession, limits: BrowserLimits) -> None:
        self.page, self.send, self._limits = page, session.send, limits
        self.crashed = self.loading = False
        self.popups = 0
        """The number of popups that the page has asked for and that are not yet open."""
        self._top = ""
        self._fetches: set[Request] = set()
        self._ids: dict[str, dict[int, str]] = {}
        """Element ids by document and then by node.

        No id is reused, so a stale one finds nothing.
        """
        page.on("crash", lambda _: setattr(self, "crashed", True))
        page.on("request", self._requested)
        page.on("requestfinished", lambda request: self._fetches.discard(request))
        page.on("requestfailed", lambda request: self._fetches.discard(request))
        session.on("Page.frameStartedLoading", lambda event: self._loads(event, True))
        session.on("Page.frameStoppedLoading", lambda event: self._loads(event, False))
        session.on("Page.windowOpen", lambda _: setattr(self, "popups", self.popups + 1))

    async def attach(self) -> None:
        self._top = (await self.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
        await self.send("Page.enable")
        await self.send("Accessibility.enable")
        if await self.page.evaluate("document.readyState") != "complete":
            await self.page.wait_for_load_state(timeout=self._limits.load_seconds * 1000)

    def forget_requests(self) -> None:
        self._fetches.clear()
        self.popups = 0

    async def wait_until_loaded(self) -> None:
        """Wait for what an action set off: a new page, its requests, and any that follow them."""
        seconds, clock = self._limits.load_seconds, asyncio.get_running_loop().time
        deadline = clock() + seconds
        for _ in range(ROUNDS):
            await self._catch_up()
            if self.is_closed or not (self.loading or self._fetches):
                break
            if not await until(deadline - clock(), lambda: not self.loading or self.is_closed):
                raise PageTimeoutError(
                    f"the page did not finish loading within {seconds:g} seconds"
                )
            if not await until(FETCH_SECONDS, lambda: not self._fetches):
                break
        await until(self._limits.action_seconds, lambda: self.popups <= 0)

    async def _catch_up(self) -> None:
        """Wait until the page's task queue has run. On a busy machine no fixed pause is enough."""

        async def turn() -> None:
            with suppress(Error):
                await self.send("Runtime.evaluate", {"expression": _TURN, "awaitPromise": True})

        await asyncio.sleep(QUIET_SECONDS)
        task = asyncio.ensure_future(turn())
        try:
            await until(FETCH_SECONDS, lambda: task.done() or self.loading)
        finally:
            task.cancel()

    @property
    def is_closed(self) -> bool:
        return self.crashed or self.page.is_closed()

    async def is_responsive(self) -> bool:
        with suppress(PageTimeoutError, Error):
            await with_timeout(self._limits.action_seconds, self.send("Page.getLayoutMetrics"))
            return True
        return False

    async def stop(self, what: str) -> None:
        """Both `Page.stopLoading` and `Runtime.terminateExecution` get through to a busy page."""
        self.loading = False
        with suppress(PageTimeoutError, Error):
            await with_timeout(self._limits.action_seconds, self.send(what))

    async def title(self) -> str:
        """Get the title from the browser, which answers even when the page does not."""
        with suppress(Error):
            return str((await self.send("Target.getTargetInfo"))["targetInfo"]["title"])
        return ""

    async def frames(self) -> dict[str, Json]:
        top = (await self.send("Page.getFrameTree"))["frameTree"]
        return {frame["id"]: frame for frame in _flat(top)}

    async def layout(self) -> DomSnapshotLayout:
        snapshot = await self.send("DOMSnapshot.captureSnapshot", {"computedStyles": STYLES})
        size = self.page.viewport_size
        assert size
        return DomSnapshotLayout(snapshot, size["width"], size["height"])

    async def tree(self, layout: DomSnapshotLayout, frames: dict[str, Json]) -> tuple[str, bool]:
        """Return the tree as text, and whether it has only the part near the window.

        `frames` must have been read before `layout`.
        """
        documents = {key: _document(frame) for key, frame in frames.items()}
        self._ids = {document: self._ids.get(document, {}) for document in documents.values()}

        def id_of(frame: str, node: int) -> str:
            known = self._ids.get(documents.get(frame, ""), {})
            return known.get(node) or known.setdefault(node, str(next(_numbers)))

        huge = sum(map(len, layout.frames.values())) > self._limits.nodes
        nodes = {}
        for frame, layout_nodes in layout.frames.items():
            with suppress(Error):  # the frame has gone meanwhile
                nodes[frame] = await (self._near(layout_nodes) if huge else self._whole(frame))
        tree = AccessibilityTreeRenderer(layout, nodes, self._limits)
        partial = huge or not tree.fits()
        return tree.text(id_of, only_near=partial), partial

    async def screenshot(self) -> str | None:
        """Return a screenshot in base64, or None.

        A page that waits for its styles draws nothing.
        """
        with suppress(PageTimeoutError):
            for options in ({"format": "png"}, {"format": "jpeg", "quality": 50}):
                shot = self.send("Page.captureScreenshot", options)
                data = str((await with_timeout(2 * self._limits.action_seconds, shot))["data"])
                if len(data) * 3 / 4 <= self._limits.image_bytes:
                    return data
        return None

    async def element(self, bid: str) -> ElementHandle:
        present = set(map(_document, (await self.frames()).values()))
        known = (ids for document, ids in self._ids.items() if document in present)
        node = next((node for ids in known for node, each in ids.items() if each == bid), None)
        with suppress(Error):
            if node and (found := await self._handle(node)):
                return found
        raise BrowserActionError(
            f"there is no element {bid} in this tab now. Take an id from the tree below"
        )

    async def _handle(self, node: int) -> ElementHandle | None:
        """Playwright cannot name a node by its number, so the page hands it over."""
        key = f"_{secrets.token_hex(8)}"
        remote = (await self.send("DOM.resolveNode", {"backendNodeId": node}))["object"]
        call = {"functionDeclaration": _PUT, "arguments": [{"value": key}]}
        put = await self.send("Runtime.callFunctionOn", {"objectId": remote["objectId"], **call})
        if not put["result"].get("value"):
            return None

        async def take(frame: Frame) -> ElementHandle | None:
            with suppress(Error):
                return (await frame.evaluate_handle(_TAKE, key)).as_element()
            return None

        # Ask all frames at once, since a frame that has not loaded never answers.
        tasks = [asyncio.ensure_future(take(frame)) for frame in self.page.frames]
        try:
            for task in asyncio.as_completed(tasks):
                if found := await task:
                    return found
        finally:
            for each in tasks:
                each.cancel()
        return None

    async def _whole(self, frame: str) -> list[Json]:
        return list((await self.send("Accessibility.getFullAXTree", {"frameId": frame}))["nodes"])

    async def _near(self, layout_nodes: dict[int, DomLayoutNode]) -> list[Json]:
        """Fetch the nodes near the window one by one, and link them in the DOM's order."""

        async def one(layout_node: DomLayoutNode) -> Json:
            node: Json = {"ignored": True}
            with suppress(Error, IndexError):
                params = {"backendNodeId": layout_node.node, "fetchRelatives": False}
                node = (await self.send("Accessibility.getPartialAXTree", params))["nodes"][0]
            return node | {"nodeId": layout_node.node, "childIds": []}

        wanted = [
            layout_node
            for layout_node in layout_nodes.values()
            if layout_node.near
            or (layout_node.tag == "OPTION" and layout_node.parent and layout_node.parent.near)
        ][: self._limits.nodes]
        nodes = {node["nodeId"]: node for node in await asyncio.gather(*map(one, wanted))}
        for layout_node in wanted:
            if layout_node.parent:
                nodes[layout_node.parent.node]["childIds"].append(layout_node.node)
        return list(nodes.values())

    def _requested(self, request: Request) -> None:
        if request.resource_type in ("fetch", "xhr", "document", "script"):
            self._fetches.add(request)

    def _loads(self, event: Json, loading: bool) -> None:
        if event["frameId"] == self._top:
            self.loading = loading


def _flat(tree: Json) -> Iterator[Json]:
    yield tree["frame"]
    for child in tree.get("childFrames", ()):
        yield from _flat(child)


def _document(frame: Json) -> str:
    return f"{frame['id']} {frame['loaderId']}"
