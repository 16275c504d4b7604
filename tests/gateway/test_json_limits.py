"""Tests of bodies that fit the size limit but would take far more memory to parse."""

import json
import tracemalloc

import pytest
from fastapi.routing import APIRoute
from hypothesis import given, strategies as st

from handrail_gateway.http_errors import HttpRejection
from handrail_gateway.middleware.json_limits import check_shape
from handrail_schemas.limits import MIB, REQUEST_VALUES
from tests.support.gateway import request_api, run_gateway, unserved_app

JSON = {"Content-Type": "application/json"}


def unknown_keys(count):
    return b"{" + b",".join(b'"%x":0' % n for n in range(count)) + b"}"


def array(item, count):
    return b"[" + b",".join([item] * count) + b"]"


@pytest.fixture
async def http(log):
    async with run_gateway() as running_gateway:
        yield running_gateway.client("key")


async def refusal_and_peak(http, path, body):
    tracemalloc.start()
    try:
        status, problem = await request_api(http, "POST", path, data=pieces(body), headers=JSON)
        assert status in (400, 422)
        return json.dumps(problem), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def pieces(body):
    for start in range(0, len(body), MIB):
        yield body[start : start + MIB]


async def test_a_huge_body_is_refused_using_a_small_multiple_of_its_size_in_memory(http):
    for body, cause in [
        (unknown_keys(1_100_000), "more than 100,000 JSON values"),
        (b'{"images":%s}' % array(b"{}", 3_700_000), "more than 100,000 JSON values"),
        (b"[" * 11 * MIB, "more than 100,000 JSON values"),
        (unknown_keys(500_000).decode().encode("utf-16"), "not JSON in UTF-8"),
    ]:
        problem, peak = await refusal_and_peak(http, "conversations", body)
        assert cause in problem
        assert peak < 4 * len(body)


async def test_a_body_under_the_limit_is_validated_cheaply_up_to_its_first_errors(http):
    count = REQUEST_VALUES // 5
    message = b'{"kind":"message","payload":%s}' % unknown_keys(count)
    for path, body, cause in [
        ("conversations", unknown_keys(count), "body.0: Extra inputs"),
        ("conversations/c/events", message, "0: Extra inputs"),
        ("conversations/c/verifications", b'{"heads":%s}' % array(b"{}", count), "body.heads.0."),
        ("/v1/responses", b'{"model":"handrail","input":%s}' % array(b"0", count), "body.input"),
    ]:
        await request_api(http, "POST", path, json={"warm": [0] * 500})
        problem, peak = await refusal_and_peak(http, path, body)
        assert cause in problem
        assert len(problem) < 500
        assert peak < 400 * count  # Listing every error takes over 1,000 bytes for each.


async def test_every_route_that_takes_json_has_the_limits(http):
    routes = [r for r in unserved_app().routes if isinstance(r, APIRoute) and r.body_field]
    assert len(routes) >= 14
    for route in routes:
        [method], path = route.methods, route.path.replace("{", "").replace("}", "")
        invalid = 400 if path.startswith("/v1") else 422
        for body, expected, cause in [
            (array(b"0", REQUEST_VALUES + 1), invalid, "JSON values"),
            (b'{"a":' * 101 + b"0" + b"}" * 101, 400, "nested more than 100 deep"),
        ]:
            status, problem = await request_api(http, method, path, data=body, headers=JSON)
            assert status == expected, path
            assert cause in json.dumps(problem), path


def test_punctuation_in_a_long_text_is_not_counted():
    task = '[{"a": "\\", ' * REQUEST_VALUES
    check_shape(json.dumps({"task": task}).encode())
    with pytest.raises(HttpRejection):
        check_shape(json.dumps(["\\", [0] * REQUEST_VALUES, '"']).encode())


TEXTS = st.text('"\\,[]{}:u', max_size=6)
VALUES = st.recursive(
    TEXTS | st.integers(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXTS, inner, min_size=1),
)


def inner_values(value):
    if isinstance(value, dict):
        value = list(value.values())
    return sum(1 + inner_values(each) for each in value) if isinstance(value, list) else 0


@given(VALUES)
def test_the_value_count_matches_the_parsed_json(value):
    assert check_shape(json.dumps(value).encode()) == inner_values(value)
