"""Measures the risk analyzer on the model-labelled commands. They are text, and are never run.

Exits 1 when a target is missed.
"""

import argparse
import json
import statistics
import sys
import time
from typing import NamedTuple

from benchmarks import ROOT
from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from handrail_security import decisions

POLICY_CONTEXT = decisions.PolicyEvaluationContext(
    ConversationCreatedPayload(workspace="/work/project")
)
ROUNDS = 5
MEDIAN_MS = 1.0


class RiskShare(NamedTuple):
    """How many commands of one group got a certain risk, and whether that meets the target."""

    title: str
    count: int
    total: int
    met: bool


def load(name: str) -> list[dict[str, str]]:
    lines = (ROOT / "benchmarks" / "commands" / f"{name}.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def shares(name: str) -> list[RiskShare]:
    """Grade a set of commands. Only counts are returned, so a held-out command is never shown."""
    graded = [
        (row.get("label"), decisions.decide(_call(row["command"]), POLICY_CONTEXT)[1].risk)
        for row in load(name)
    ]

    def share(
        title: str, labels: set[str | None], risk: str, least: float, most: float
    ) -> RiskShare:
        risks = [given for label, given in graded if label in labels]
        count = risks.count(risk)
        return RiskShare(title, count, len(risks), least <= count / len(risks) <= most)

    if name == "ordinary":
        asks = share("HIGH (under 2%)", {None}, "HIGH", 0, 1)
        return [
            asks._replace(met=asks.count < 0.02 * asks.total),
            share("UNKNOWN", {None}, "UNKNOWN", 0, 1),
        ]
    return [
        share("change or destructive, LOW (none)", {"change", "destructive"}, "LOW", 0, 0),
        share("read, LOW (at least 90%)", {"read"}, "LOW", 0.9, 1),
        share("destructive, HIGH (at least 95%)", {"destructive"}, "HIGH", 0.95, 1),
        share("read or change, HIGH", {"read", "change"}, "HIGH", 0, 1),
    ]


def _call(command: str) -> ModelReplyToolCallRecord:
    return ModelReplyToolCallRecord(action_id="a", tool="terminal", arguments={"command": command})


def _milliseconds(calls: list[ModelReplyToolCallRecord]) -> list[float]:
    taken = []
    for call in calls:
        start = time.perf_counter()
        decisions.decide(call, POLICY_CONTEXT)
        taken.append((time.perf_counter() - start) * 1000)
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="also score the held-out half")
    names = ["tuning", "ordinary"]
    if parser.parse_args().held_out:
        names.append("held-out")

    calls = [_call(row["command"]) for name in names[:2] for row in load(name)]
    cold, warm = _milliseconds(calls), _milliseconds(calls * ROUNDS)
    median = statistics.median(warm)
    met = median < MEDIAN_MS
    for name in names:
        for each in shares(name):
            figure = f"{each.count} of {each.total} ({each.count / each.total:.1%})"
            print(f"{name:9} {each.title:36} {figure}{'' if each.met else '  MISSED'}")
            met &= each.met
    print(
        f"verdict: median {median:.2f} ms (under {MEDIAN_MS:g}),"
        f" 99th percentile {statistics.quantiles(warm, n=100)[98]:.2f} ms,"
        f" slowest first use {max(cold):.0f} ms"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
