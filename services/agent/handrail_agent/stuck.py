"""Detects an agent that is making no progress. Pure.

Steps are compared by their calls and results, and the model's text is ignored. A pattern's first
occurrence causes a nudge. If the pattern continues, or keeps coming back, the run stops.
"""

import re
from collections import deque
from dataclasses import dataclass

from handrail_agent.history import Step
from handrail_schemas import payloads as p
from handrail_schemas.errors import HandrailError
from handrail_schemas.results import render
from handrail_schemas.tools import REMARKS
from handrail_schemas.values import canonical

REPEATS = 4
ROUNDS = 3
LONGEST_ROUND = 4
FAILURES = 6
THOUGHTS = 5
GRACE_STEPS = 3
NUDGES, WITHIN_STEPS = 2, 30

SIGNS = {
    "repeat": "it keeps making the same call, with the same result",
    "alternation": "it keeps going round the same few calls",
    "errors": "its calls keep failing",
    "monologue": "it keeps thinking without acting",
}
_INWARD = ("think", "task_tracker")
_NOISE = re.compile(r"\b\d+\.\d+ ?(?:ms|s|secs?|seconds)\b|\b0x[0-9a-f]{6,}\b")
_WAITS = re.compile(r"(?:^|[;&|(\n]|\bdo)\s{0,20}(?:sleep|wait)\b")


class Stuck(HandrailError):
    """The agent kept to an unproductive pattern in spite of nudges."""

    code = "stuck"


@dataclass(frozen=True, slots=True)
class _Beat:
    """The hashes of a step's calls and results, and how the calls failed."""

    calls: int
    results: int
    refused: bool
    """No call got as far as running."""
    complained: bool
    """Every call ran, exited with an error and printed output."""


class Vigil:
    """Watches recent steps for repetition, alternation, repeated errors and endless thinking."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forgets all steps and nudges. The handler calls this when a person intervenes."""
        self._beats: deque[_Beat] = deque(maxlen=ROUNDS * LONGEST_ROUND)
        self._step = self._thoughts = 0
        self._nudges: list[int] = []
        self._warned = False

    def see(self, step: Step) -> None:
        self._step += 1
        acts = [(call, result) for call, result in step.results if call.tool not in _INWARD]
        self._thoughts = 0 if acts else self._thoughts + 1
        if any(_waits(call, result) for call, result in acts):
            self._beats.clear()
        elif acts:
            self._beats.append(_beat(acts))
        self._warned &= self._pattern() is not None

    def nudged(self) -> None:
        self._nudges = [*self._nudges[-NUDGES:], self._step]
        self._warned = True

    def concern(self) -> str | None:
        """Returns the pattern to nudge about, if any. Raises AgentStuckError if nudges failed."""
        if (pattern := self._pattern()) is None:
            return None
        if self._warned and self._step < self._nudges[-1] + GRACE_STEPS:
            return None
        if self._warned or sum(at > self._step - WITHIN_STEPS for at in self._nudges) >= NUDGES:
            raise Stuck(f"The agent is stuck: {SIGNS[pattern]}. Tell it what to try instead.")
        return pattern

    def _pattern(self) -> str | None:
        beats = list(self._beats)
        if self._thoughts >= THOUGHTS:
            return "monologue"
        if beats[-REPEATS:] == beats[-1:] * REPEATS and beats:
            return "repeat"
        for length in range(2, LONGEST_ROUND + 1):
            if (
                len(beats) >= length * ROUNDS
                and beats[-length * ROUNDS :] == beats[-length:] * ROUNDS
            ):
                return "alternation"
        last = beats[-FAILURES:]
        alike = all(beat.complained and beat.results == last[0].results for beat in last)
        if len(last) == FAILURES and (alike or all(beat.refused for beat in last)):
            return "errors"
        return None


def _beat(acts: list[tuple[p.Call, p.Observation]]) -> _Beat:
    results = [result for _, result in acts]
    return _Beat(
        calls=hash(canonical([[call.tool, _essence(call)] for call, _ in acts])),
        results=hash(tuple((_NOISE.sub("", render(r)), r.diff, *r.images) for r in results)),
        refused=all(result.outcome in ("failed", "refused") for result in results),
        complained=all(result.exit_code and result.output.strip() for result in results),
    )


def _essence(call: p.Call) -> object:
    if isinstance(call.arguments, str):
        return call.arguments
    return {name: value for name, value in call.arguments.items() if name not in REMARKS}


def _waits(call: p.Call, result: p.Observation) -> bool:
    if call.tool != "terminal" or isinstance(call.arguments, str):
        return False
    command = str(call.arguments.get("command") or "")
    if call.arguments.get("is_input"):
        return not command.strip() and result.outcome == "running"
    return result.outcome in ("done", "running") and bool(_WAITS.search(command))
