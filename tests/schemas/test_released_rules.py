"""A stored log keeps its meaning. Never change a fixture to make this pass."""

import json
from pathlib import Path

from handrail_schemas.events.payloads import KINDS
from tests.support.log_builder import LogBuilder


def test_logs_under_each_version_of_the_rules_fold_as_they_always_did():
    kinds = set()
    for path in Path(__file__).parent.glob("rules-*.jsonl"):
        builder = LogBuilder()
        for line in path.read_text().splitlines():
            name, body, counted, status = json.loads(line)
            event = builder.raw(name, json.dumps(body).encode())
            assert (event.void is None, builder.state.status) == (counted, status), line
            kinds |= {(event.actor, event.kind)} if counted else set()
    assert kinds == set(KINDS), "a new kind needs a log of its own here"
