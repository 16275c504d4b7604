"""Folds the logs in `tests/schemas`, and gives the public summary after each event.

To record them, run this with a release's Python:

    RELEASE/.venv/bin/python -m tests.formats.folded_logs tests/formats/N/summaries.jsonl
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from handrail_schemas.errors import HandrailError
from handrail_schemas.events.envelope import decode
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import summarize

LOGS = Path(__file__).parents[1] / "schemas"
START = datetime(2026, 1, 1, 12, tzinfo=UTC)
GAPS = (1, 0.25, 7, 90, 3, 4000)
"""The seconds between events, used in rotation. Long and short gaps both count as working time."""


def fold_log(name):
    """Yields a flat view of the conversation after each event: its summary, and `void`."""
    state, now = ConversationState("c"), START
    for seq, line in enumerate((LOGS / name).read_text().splitlines(), 1):
        kind, body, *_ = json.loads(line)
        now += timedelta(seconds=GAPS[seq % len(GAPS)])
        event, _ = decode(f"handrail.default.c.{kind}", json.dumps(body).encode(), seq, now)
        view = {"void": fold(state, event).void is not None}
        try:
            yield view | {"refused": None} | summarize(state).model_dump(mode="json")
        except HandrailError as error:
            yield view | {"refused": error.code}


def main(target):
    """Write a line for each event, with only the fields that differ from the line before."""
    with open(target, "w") as file:
        for log in sorted(LOGS.glob("rules-1*.jsonl")):
            before = {}
            for view in fold_log(log.name):
                changed = {k: v for k, v in view.items() if k not in before or before[k] != v}
                print(json.dumps([log.name, changed]), file=file)
                before |= view


if __name__ == "__main__":
    main(sys.argv[1])
