"""Measures the tokens that the condenser saves on a long run, and its effect on prompt caching.

    .venv/bin/python -m benchmarks.context [STEPS]

A scripted model runs the same commands each time. The sizes of their outputs come from a seeded
generator: mostly a few lines, sometimes a whole file. A token is counted as four bytes of request.
The cacheable prefix of a request is its tools and all the leading messages that it shares with the
previous request. Requests for summaries are counted as uncached.
"""

import json
import os
import sys
import tempfile
from dataclasses import dataclass, field
from itertools import takewhile
from random import Random
from typing import Any

from benchmarks import ROOT
from handrail import Agent, Conversation
from handrail.testing import Reply, ScriptedModel, call

SIZES = {(100, 600): 6, (1000, 4000): 3, (6000, 16_000): 1}
SUMMARY = "So far, the files were read and the tests were run. " * 60
CACHED_PRICE = 0.1
RUNS = {
    "no condenser": {"condenser": "none", "context_window": 10**9},
    "window 128,000": {"context_window": 128_000},
    "window 16,000": {"context_window": 16_000},
}


@dataclass
class TokenCounts:
    """Running totals over the requests of one run."""

    sent: int = 0
    cacheable: int = 0
    largest: int = 0
    summaries: int = 0
    last: list[Any] = field(default_factory=list)

    def step(self, request: dict[str, Any]) -> None:
        parts = [request["tools"], *request["messages"]]
        same = takewhile(lambda pair: pair[0] == pair[1], zip(parts, self.last, strict=False))
        shared, size = tokens([part for part, _ in same]), tokens(parts)
        self.sent, self.cacheable = self.sent + size, self.cacheable + shared
        self.largest, self.last = max(self.largest, size), parts

    def summary(self, request: dict[str, Any]) -> str:
        self.sent += tokens(request["messages"])
        self.summaries += 1
        return SUMMARY

    @property
    def price(self) -> float:
        return self.sent - self.cacheable * (1 - CACHED_PRICE)


def tokens(parts: list[Any]) -> int:
    return len(json.dumps(parts)) // 4


def measure(steps: int, workspace: str, **settings: Any) -> TokenCounts:
    random, counts = Random(0), TokenCounts()

    def answer(reply: Reply) -> Any:
        def step(request: dict[str, Any]) -> Reply:
            model.requests.clear()  # Keeping every request would take gigabytes.
            counts.step(request)
            return reply

        return step

    script = []
    for n, span in enumerate(random.choices(list(SIZES), list(SIZES.values()), k=steps - 1)):
        command = f"yes 'a line of the output of step {n}' | head -c {random.randint(*span)}"
        script.append(
            Reply("I will look at the next part. " * 5, [call("terminal", command=command)])
        )
    with ScriptedModel([*map(answer, [*script, Reply("Done.")])], aside=counts.summary) as model:
        agent = Agent(model.name, base_url=model.url, max_steps=steps, **settings)
        with Conversation(agent, workspace=workspace) as conversation:
            conversation.send_message("Read all of it.")
            assert conversation.run().steps == steps
    return counts


def main() -> int:
    steps = int(sys.argv[1]) if sys.argv[1:] else 1000
    os.environ["PATH"] += os.pathsep + str(ROOT / ".cache" / "bin")
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        os.environ |= {"HANDRAIL_HOME": home, "HANDRAIL_GUIDANCE": "false"}
        whole, *others = results = [measure(steps, workspace, **run) for run in RUNS.values()]
    print(f"| {steps:,} steps | Tokens sent | Ratio | Cacheable | Price | Largest | Summaries |")
    for name, counts in zip(RUNS, results, strict=True):
        print(
            f"| {name} | {counts.sent:,} | {counts.sent / whole.sent:.3f} "
            f"| {counts.cacheable / counts.sent:.1%} | {counts.price / whole.price:.3f} "
            f"| {counts.largest:,} | {counts.summaries} |"
        )
    return 1 if any(counts.sent > whole.sent / 2 for counts in others) else 0


if __name__ == "__main__":
    sys.exit(main())
