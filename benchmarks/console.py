"""Measures how fast the console opens a conversation of 10,000 events, and how smoothly it scrolls.

    .venv/bin/python -m benchmarks.console

The baseline does less work: a WebSocket in the same page receives the same events and only parses
them. Chromium uses software rendering here.
"""

import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.async_api import async_playwright

from benchmarks import ROOT
from benchmarks.fanout import gateway
from benchmarks.long_log import write_long_log
from handrail._launch.bus import open_bus
from handrail._settings import load

EVENTS, ROUNDS = 10_000, 5

ONLY_PARSE = """(last) => new Promise((done) => {
    const url = `ws://${location.host}/api/v1/conversations/long/stream`;
    const socket = new WebSocket(url, ["handrail", "bearer.6b6579"]);
    socket.onmessage = ({ data }) => JSON.parse(data).seq === last && done(socket.close());
})"""
SCROLL = """async (list) => {
    const gaps = [];
    for (let last, n = 0; n < 300; n++) {
        list.scrollBy(0, -60);
        const now = await new Promise(requestAnimationFrame);
        if (last) gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


async def measure(home: Path) -> None:
    async with open_bus(load(home=home)) as bus, gateway(home) as url, async_playwright() as tool:
        await write_long_log(bus.log, "long", EVENTS)
        browser = await tool.chromium.launch(executable_path=shutil.which("chromium"))
        page, ours, peer = await browser.new_page(), [], []
        await page.goto(f"{url}/#key=key")
        for _ in range(ROUNDS):
            await page.goto(f"{url}/#/settings")
            await asyncio.sleep(1)  # Wait for the gateway to drop the conversation.
            began = time.perf_counter()
            await page.evaluate(ONLY_PARSE, await bus.log.last_seq())
            peer.append(time.perf_counter() - began)
            await asyncio.sleep(1)
            began = time.perf_counter()
            await page.goto(f"{url}/#/c/long")
            await page.wait_for_function(
                f"() => document.body.innerText.includes('output {EVENTS // 4 - 1}')"
            )
            ours.append(time.perf_counter() - began)
        gaps = await page.get_by_label("Transcript").evaluate(SCROLL)
    opened, parsed = statistics.median(ours), statistics.median(peer)
    print(f"open: {opened:.2f} s; peer {parsed:.2f} s; ratio {opened / parsed:.1f}")
    worst = statistics.quantiles(gaps, n=100)[98]
    print(f"between frames: median {statistics.median(gaps):.1f} ms; p99 {worst:.1f} ms")


def main() -> int:
    folders = [ROOT / ".cache/bin", ROOT / ".cache/chromium/bin"]
    os.environ["PATH"] += "".join(f"{os.pathsep}{folder}" for folder in folders)
    with tempfile.TemporaryDirectory() as work:
        asyncio.run(measure(Path(work).resolve() / "home"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
