"""Detects an agent that is making no progress. It does no I/O.

Steps are compared by their calls and results, and the model's text is ignored. A pattern's first
occurrence causes a nudge. If the pattern continues, or keeps coming back, the run stops.
"""

import re
from collections import deque
from dataclasses import dataclass

from handrail_agent.history.history import ModelHistoryStep
from handrail_schemas.errors import HandrailError
from handrail_schemas.events import payloads as p
from handrail_schemas.formats.json_values import canonical
from handrail_schemas.tools import REMARKS
from handrail_schemas.tools.results import render

REPEATS = 4
ROUNDS = 3
LONGEST_ROUND = 4
FAILURES = 6
THOUGHTS = 5
GRACE_STEPS = 3
NUDGES, WITHIN_STEPS = 2, 30

STUCK_PATTERNS = {
    "repeat": "it keeps making the same call, with the same result",
    "alternation": "it keeps going round the same few calls",
    "errors": "its calls keep failing",
    "monologue": "it keeps thinking without acting",
}
_THINKING_TOOLS = ("think", "task_tracker")
_NOISE = re.compile(r"\b\d+\.\d+ ?(?:ms|s|secs?|seconds)\b|\b0x[0-9a-f]{6,}\b")
_WAITS = re.compile(r"(?:^|[;&|(\n]|\bdo)\s{0,20}(?:sleep|wait)\b")


class AgentStuckError(HandrailError):
    """The agent kept to an unproductive pattern in spite of nudges."""

    code = "stuck"


@dataclass(frozen=True, slots=True)
class _StuckDetectionStepHashes:
    """The hashes of a step's calls and results, and how the calls failed."""

    calls: int
    results: int
    refused: bool
    """No call got as far as running."""
    complained: bool
    """Every call ran, exited with an error and printed output."""


class StuckDetector:
    """Watches recent steps for repetition, alternation, repeated errors and endless thinking."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forgets all steps and nudges. The handler calls this when a person intervenes."""
        self._fingerprints: deque[_StuckDetectionStepHashes] = deque(maxlen=ROUNDS * LONGEST_ROUND)
        self._step = self._thoughts = 0
        self._nudges: list[int] = []
        self._warned = False

    def observe_step(self, step: ModelHistoryStep) -> None:
        self._step += 1
        acts = [(call, result) for call, result in step.results if call.tool not in _THINKING_TOOLS]
        self._thoughts = 0 if acts else self._thoughts + 1
        if any(_waits(call, result) for call, result in acts):
            self._fingerprints.clear()
        elif acts:
            self._fingerprints.append(_fingerprint(acts))
        self._warned &= self._pattern() is not None

    def record_nudge(self) -> None:
        self._nudges = [*self._nudges[-NUDGES:], self._step]
        self._warned = True

    def pattern_to_nudge(self) -> str | None:
        """Returns the pattern to nudge about, if any. Raises AgentStuckError if nudges failed."""
        if (pattern := self._pattern()) is None:
            return None
        if self._warned and self._step < self._nudges[-1] + GRACE_STEPS:
            return None
        if self._warned or sum(at > self._step - WITHIN_STEPS for at in self._nudges) >= NUDGES:
            raise AgentStuckError(
                f"The agent is stuck: {STUCK_PATTERNS[pattern]}. Tell it what to try instead."
            )
        return pattern

    def _pattern(self) -> str | None:
        fingerprints = list(self._fingerprints)
        if self._thoughts >= THOUGHTS:
            return "monologue"
        if fingerprints[-REPEATS:] == fingerprints[-1:] * REPEATS and fingerprints:
            return "repeat"
        for length in range(2, LONGEST_ROUND + 1):
            if (
                len(fingerprints) >= length * ROUNDS
                and fingerprints[-length * ROUNDS :] == fingerprints[-length:] * ROUNDS
            ):
                return "alternation"
        last = fingerprints[-FAILURES:]
        alike = all(
            fingerprint.complained and fingerprint.results == last[0].results
            for fingerprint in last
        )
        if len(last) == FAILURES and (alike or all(fingerprint.refused for fingerprint in last)):
            return "errors"
        return None


def _fingerprint(
    acts: list[tuple[p.ModelReplyToolCallRecord, p.ObservationPayload]],
) -> _StuckDetectionStepHashes:
    results = [result for _, result in acts]
    return _StuckDetectionStepHashes(
        calls=hash(canonical([[call.tool, _significant_arguments(call)] for call, _ in acts])),
        results=hash(tuple((_NOISE.sub("", render(r)), r.diff, *r.images) for r in results)),
        refused=all(result.outcome in ("failed", "refused") for result in results),
        complained=all(result.exit_code and result.output.strip() for result in results),
    )


def _significant_arguments(call: p.ModelReplyToolCallRecord) -> object:
    if isinstance(call.arguments, str):
        return call.arguments
    return {name: value for name, value in call.arguments.items() if name not in REMARKS}


def _waits(call: p.ModelReplyToolCallRecord, result: p.ObservationPayload) -> bool:
    if call.tool != "terminal" or isinstance(call.arguments, str):
        return False
    command = str(call.arguments.get("command") or "")
    if call.arguments.get("is_input"):
        return not command.strip() and result.outcome == "running"
    return result.outcome in ("done", "running") and bool(_WAITS.search(command))
