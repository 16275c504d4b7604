"""Checks that the fake providers reject a valid request that is broken in one way at a time."""

import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from handrail.testing import call
from tests.support.providers import FakeAnthropicMessages, FakeChatCompletions, FakeOpenAIResponses

DELETE = object()
CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
IMAGE_URL = "data:image/png;base64,iVBORw0KGgo="
USER = {"role": "user", "content": "The task. " * 500}


def post(wire, body):
    """Send a request, and return its events or its error message."""
    request = Request(wire.url + wire.route, json.dumps(body).encode())
    try:
        with build_opener(ProxyHandler({})).open(request) as response:
            return [json.loads(line[5:]) for line in response if line.startswith(b"data: {")]
    except HTTPError as error:
        return json.load(error)["error"]["message"]


def chat(wire):
    calls = [{"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}}]
    result = {"role": "tool", "tool_call_id": "a", "content": "ok"}
    return {"messages": [USER, {"role": "assistant", "tool_calls": calls}, result]}


def messages(wire):
    use = {"type": "tool_use", "id": "a", "name": "ls", "input": {}}
    reply = {"role": "assistant", "content": [*wire.reasoning({}, 0), use]}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
    return {
        "messages": [USER, reply, {"role": "user", "content": [result]}],
        "max_tokens": 2000,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }


def responses(wire):
    body = {"store": False, "include": ["reasoning.encrypted_content"], "input": [USER]}
    output = post(wire, body | {"model": "m", "stream": True})[-1]["response"]["output"]
    result = {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "ok"}
    return body | {"input": [USER, *output, result]}


def text(words, **more):
    return {"type": "text", "text": words, **more}


INVALID_EDITS = {
    (FakeChatCompletions, chat): [
        ("messages.2", DELETE, "did not have response messages: a"),
        ("messages.1", DELETE, "must be a response"),
        ("messages", lambda m: [*m[:2], USER, m[2]], "must be followed by tool messages"),
        ("messages", lambda m: m + m[1:], "Duplicate"),
        ("messages.2.content", "", "expected a string"),
        ("messages.1.tool_calls.0.id", "a" * 41, "string too long"),
        ("messages.1.tool_calls.0.function.name", "l s", "does not match pattern"),
        ("messages.1.tool_calls.0.function.arguments", "{", "not a JSON object"),
        ("messages.2.content", [{"type": "image_url", "image_url": {"url": IMAGE_URL}}], "'user'"),
        ("messages.1.thinking_blocks", [], "'thinking_blocks' is unsupported"),
        ("messages.0.content", [text("hi", **CACHE_MARKER)], "Unknown parameter"),
        ("max_tokens", 3000, "maximum context length is 4000"),
    ],
    (FakeAnthropicMessages, messages): [
        ("messages.2", USER, "without `tool_result` blocks"),
        ("messages.2.content", lambda c: [text("hi"), *c], "without `tool_result` blocks"),
        ("messages.1", DELETE, "unexpected `tool_use_id`"),
        ("messages", lambda m: m + m[1:], "must be unique"),
        ("messages.0.content", [], "non-empty content"),
        ("messages.0.content", " ", "non-whitespace"),
        ("messages.1.content.3.id", "a.b", "should match pattern"),
        ("messages.1.content.3.name", "l s", "should match pattern"),
        ("messages.1.content.3", {"type": "image"}, "not permitted here"),
        ("messages.0.content", [text("hi", **CACHE_MARKER)] * 5, "Found 5"),
        ("messages.1.content", lambda c: c[3:], "must start with a thinking block"),
        ("messages.1.content.0.thinking", "Other.", "Invalid `signature`"),
        ("messages.1.content.2.signature", DELETE, "Field required"),
        ("messages.1.content.1.data", "0:x", "Invalid `data`"),
        ("messages.1.content.1", DELETE, "cannot be modified"),
        ("messages.1.content.2", DELETE, "cannot be modified"),
        ("messages.1.content", lambda c: [*c[2::-1], c[3]], "cannot be modified"),
        ("messages.1.content.0.index", 0, "Extra inputs"),
        ("max_tokens", 1024, "must be greater than"),
        ("temperature", 0, "may only be set to 1"),
        ("max_tokens", 3000, "exceed context limit"),
        ("system", "word " * 4000, "prompt is too long"),
    ],
    (FakeOpenAIResponses, responses): [
        ("input.4", DELETE, "No tool output found"),
        ("input.4.call_id", "other", "No tool call found"),
        ("input.0.content", [], "Missing required"),
        ("input.3.id", "call_1", "begins with 'fc'"),
        ("input.3.name", "l s", "does not match pattern"),
        ("input.0", {"role": "assistant", "content": [{"type": "input_image"}]}, "'output_text'"),
        ("input.1", DELETE, "without its required 'reasoning' item"),
        ("input.1.encrypted_content", "x", "could not be verified"),
        ("input.1.encrypted_content", DELETE, "Items are not persisted"),
        ("input", lambda i: [*i[:3], USER], "without its required following item"),
        ("input.3.extra", 1, "Unknown parameter"),
        ("store", DELETE, "Store must be"),
        ("max_output_tokens", 3000, "exceeds the context window"),
    ],
}


def edited(body, path, value):
    place = body = json.loads(json.dumps(body))
    *above, last = (int(name) if name.isdigit() else name for name in path.split("."))
    for name in above:
        place = place[name]
    if value is DELETE:
        del place[last]
    else:
        place[last] = value(place[last]) if callable(value) else value
    return body


@pytest.mark.parametrize(("kind", "make_valid_body"), INVALID_EDITS)
def test_a_fake_provider_rejects_each_invalid_request(kind, make_valid_body):
    with kind([call("ls"), "Done."], window=4000, thinking=True) as wire:
        body = make_valid_body(wire) | {"model": "m", "stream": True}
        assert isinstance(post(wire, body), list)
        for path, value, words in INVALID_EDITS[kind, make_valid_body]:
            assert words in post(wire, edited(body, path, value)), path
    # One request to the Responses API gets a 404, which is not recorded as a refusal.
    assert len(wire.refusals) == len(INVALID_EDITS[kind, make_valid_body]) - (
        kind is FakeOpenAIResponses
    )


@pytest.mark.parametrize(("blocks", "cache_hit"), [(19, True), (20, False)])
def test_the_fake_cache_searches_a_limited_distance_before_a_marker(blocks, cache_hit):
    first = text(USER["content"])
    with FakeAnthropicMessages(["Hi."]) as wire:
        for content in ([first], [first], [first, *[text("more")] * blocks]):
            if wire.usages:
                content[-1] = content[-1] | CACHE_MARKER
            said = [{"role": "user", "content": content}]
            post(wire, {"model": "m", "stream": True, "max_tokens": 9, "messages": said})
    assert [usage["read"] > 0 for usage in wire.usages] == [False, False, cache_hit]
