"""Tests of decoding events, and of their published schema."""

import json

import jsonschema
import pytest
from pydantic import ValidationError

from handrail_schemas import limits, subjects, tools
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.json_schema import event_schema
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.tools import specs
from tests.support import ROOT
from tests.support.log_builder import LogBuilder


def body(payload):
    return b'{"schema_version": 1, "idempotency_key": "k", "payload": %s}' % payload


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "unreadable"),
        (b"\xff\xfe", "unreadable"),
        (b"[]", "not a JSON object"),
        (b"[" * 100_000, "unreadable"),
        (b'{"schema_version": 1}', "idempotency_key"),
        (b'{"schema_version": "1", "idempotency_key": "k"}', "schema_version"),
        (b'{"schema_version": 2, "idempotency_key": "k"}', "newer"),
        (body(b'{"text": 5}'), "text"),
        (body(b'{"text": "\\ud800"}'), "unreadable"),
        (body(b'{"text": "a", "n": NaN}'), "unreadable"),
        (body(b'{"text": "a", "n": 1e999}'), "out of range"),
        (body(b'{"text": "a", "n": %s}' % (b"[" * 70 + b"]" * 70)), "nested"),
    ],
    ids=range(12),
)
def test_an_unreadable_event_is_void_and_can_still_be_shown(data, cause):
    event = LogBuilder.begun().raw("user.message", data)
    assert cause in event.void
    assert json.loads(event.model_dump_json())["void"] == event.void


def test_a_minimal_event_is_accepted():
    builder = LogBuilder.begun()
    first, again = (builder.raw("user.message", body(b'{"text": "hi", "later": 1}')) for _ in "12")
    assert (first.void, again.void, first.event_id) == (None, "duplicate", again.event_id)
    with pytest.raises(ValidationError):
        first.void = "frozen"


def test_the_published_schema_matches_the_models():
    published = json.loads((ROOT / "docs/events.schema.json").read_text())
    assert published == event_schema(), (
        "python -m handrail_schemas.events.json_schema writes it anew"
    )


def test_the_schema_accepts_real_events_and_refuses_wrong_ones():
    builder = LogBuilder.begun()
    builder.reply("a"), builder.perform("a"), builder.raw("x.y", b"junk")
    validator = jsonschema.Draft202012Validator(event_schema())
    for event in builder.events:
        validator.validate(event.model_dump(mode="json"))
    assert not validator.is_valid(builder.events[1].model_dump(mode="json") | {"payload": {}})


@pytest.mark.parametrize("name", ["", "a.b", "*", ">", "a b", "a\n", "é", "x" * 65])
def test_an_invalid_name_cannot_become_part_of_a_subject(name):
    with pytest.raises(InvalidInputError):
        subjects.events("default", name)


def test_tool_specs_type_every_field_and_state_the_output_limit():
    by_name = {spec["function"]["name"]: spec["function"] for spec in specs.specs()}
    assert str(limits.OUTPUT_CHARS) in by_name["terminal"]["description"]
    for spec in by_name.values():
        assert all("type" in field for field in spec["parameters"]["properties"].values())


def test_a_call_digest_covers_the_tool_and_arguments_but_not_their_order():
    def digest(tool, **arguments):
        return tools.call_digest(
            ModelReplyToolCallRecord(action_id="a", tool=tool, arguments=arguments)
        )

    assert digest("t", a=1, b=2) == digest("t", b=2, a=1)
    assert len({digest("t", a=1), digest("t", a=2), digest("u", a=1)}) == 3
