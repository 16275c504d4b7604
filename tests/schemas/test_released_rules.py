"""A stored log keeps its meaning. Never change the fixture to make this pass."""

import json
from pathlib import Path

from handrail_schemas.payloads import KINDS
from tests.support.story import Story


def test_a_log_under_rules_1_folds_as_it_always_did():
    story, kinds = Story(), set()
    for line in Path(__file__).with_name("rules-1.jsonl").read_text().splitlines():
        name, body, counted, status = json.loads(line)
        event = story.raw(name, json.dumps(body).encode())
        assert (event.void is None, story.state.status) == (counted, status), line
        kinds |= {(event.actor, event.kind)} if counted else set()
    assert len(kinds) == 28
    assert kinds <= set(KINDS)
