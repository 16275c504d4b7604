"""MiniWoB++: small web pages, each of which sets a task and rewards it.

The page computes the reward. It keeps the reward of its first episode and shows it in its title,
which the runtime records on the log. The agent has only the browser tool, which runs none of the
agent's code. The agent fails if it opens any other address, because that could be the page's
source or a forged page.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from handrail._eval.adapter import Attempt, Benchmark, Score, Task
from handrail._eval.benchmarks.downloads import fetch_release
from handrail._eval.benchmarks.task_files import bundled_text
from handrail_schemas import tools
from handrail_schemas.errors import HandrailError, InvalidInputError, one_line
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import (
    DEFAULT_WORKSPACE,
    AgentToolCallsPayload,
    ModelReplyToolCallRecord,
    ObservationPayload,
)

WHEEL = "miniwob==1.1.0", "297006e84219d56ad037e843527ed773a4a82509dc43b6031ec4a3ad3e3e61d9"


class MiniWobBenchmark(Benchmark):
    """Makes a task of each page of MiniWoB++, and scores it by the page's reward."""

    def tasks(self) -> Iterator[Task]:
        if self.source:
            raise InvalidInputError(
                "miniwob fetches its own pages, and takes no file. Choose with --task."
            )
        for page in sorted((self._pages() / "miniwob").glob("*.html")):
            url = f"file://{DEFAULT_WORKSPACE}/miniwob/{page.name}"
            yield Task(page.stem, bundled_text("miniwob.txt", url=url), url, tools=["browser"])

    def set_up(self, task: Task, folder: Path) -> None:
        pages, name = self._pages(), f"miniwob/{task.id}.html"
        for part in ("core", "common"):
            shutil.copytree(pages / part, folder / part)
        (folder / name).parent.mkdir()
        shutil.copy(pages / name, folder / name)
        with (folder / "core/core.js").open("a") as core:
            core.write("\n" + bundled_text("miniwob.js", seed=str(task.repeat)))

    def depends_on(self, task: Task) -> tuple[object, object]:
        return [WHEEL, bundled_text("miniwob.js")], None

    async def score(self, task: Task, attempt: Attempt) -> Score:
        return judge(task.data, await attempt.events())

    def _pages(self) -> Path:
        return fetch_release(self.cache, *WHEEL) / "miniwob/html"


def judge(url: str, events: Sequence[Event]) -> Score:
    tab = re.compile(rf'Tab \d+(?: \(current\))?: {re.escape(url)}(?:#\S*)? "reward (-?[\d.e-]+)"')
    calls, results = set[str](), list[ObservationPayload]()
    for payload in map(content, events):
        if isinstance(payload, AgentToolCallsPayload):
            for call in payload.calls:
                if (opened := _addresses(call)) is not None:
                    if others := opened - {url, "about:blank"}:
                        return Score(False, f"It opened {one_line(min(others))}.")
                    calls.add(call.action_id)
        elif isinstance(payload, ObservationPayload) and payload.action_id in calls:
            results.append(payload)
            if found := next(filter(None, map(tab.fullmatch, _tabs(payload.output))), None):
                return Score(float(found[1]) >= 1, f"The reward is {found[1]}.")
    ran = [each for each in results if each.outcome != "refused"]
    if ran and not any(_tabs(each.output) for each in ran):
        output = " ".join([ran[0].output, *ran[0].notes])
        raise HandrailError(f"The browser never showed a page: {one_line(output)}")
    return Score(False, "The episode did not end.")


def _addresses(call: ModelReplyToolCallRecord) -> set[str] | None:
    """Return the URLs that a call opens, or None if it is not a valid browser call."""
    with suppress(InvalidInputError):
        if isinstance(tool := tools.parse(call), tools.BrowserTool):
            return {step.arguments["url"] for step in tool.steps() if "url" in step.arguments}
    return None


def _tabs(output: str) -> list[str]:
    """Return the lines that list the browser's tabs.

    They come first, or after one line about a failure. Anything later is the page's own text.
    """
    parts = output.split("\n\n")[:2]
    head = next((part for part in parts if part.startswith("Tab 0")), "")
    return [line for line in head.split("\n") if line.startswith("Tab ")]
