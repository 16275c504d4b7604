"""A stored log gives the summary that its release gave, after every event."""

import json
from collections import defaultdict

import pytest

from tests.formats.folded_logs import fold_log
from tests.formats.pins import FOLDER, assert_holds

CHANGES = defaultdict(list)
for log, changed in map(json.loads, (FOLDER / "summaries.jsonl").read_text().splitlines()):
    CHANGES[log].append(changed)


@pytest.mark.parametrize("log", CHANGES)
def test_each_event_leaves_the_summary_that_it_left_in_the_release(log):
    actual, expected = {}, {}
    for line, (view, changed) in enumerate(zip(fold_log(log), CHANGES[log], strict=True), 1):
        actual |= view
        expected |= changed
        assert_holds(actual, expected, f"{log}, line {line}")
