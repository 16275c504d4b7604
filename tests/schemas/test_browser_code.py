"""Tests of parsing the code that the browser tool accepts."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from handrail_runtime.in_sandbox.browser.actions import BrowserActions
from handrail_schemas import limits, tools
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.tools.browser_code import ACTIONS
from tests.support import ROOT


def read(code):
    tool = tools.parse(
        ModelReplyToolCallRecord(action_id="a", tool="browser", arguments={"code": code})
    )
    return [(step.action, *step.arguments.values()) for step in tool.steps()]


@pytest.mark.parametrize(
    "code",
    [
        "fill('12', '7')\nclick('3')",
        'fill(12, 7); click(bid="[3]")  # send',
        "\ufeff  fill(value='7', bid='12')\r\n\r\n  click('3', button=None)\r\n",
        "```python\nfill('12', '7')\nclick('3')\n```\n",
    ],
)
def test_equivalent_browser_code_parses_the_same(code):
    assert read(code) == [("fill", "12", "7"), ("click", "3", "left", [])]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import os", "line 1: only these calls are understood: goto"),
        ("noop()\npage.click('1')", "line 2: only these calls"),
        ("for _ in 'ab': noop()", "only these calls"),
        ("fill('1', open('x').read())", "value of fill must be a plain string"),
        ("fill('1', f'{1}')", "must be a plain string"),
        ("click(*['1'])", "must be a plain string"),
        ("click(**{'bid': '1'})", "write it as click(bid, button, modifiers)"),
        ("click('1', bid='2')", "write it as"),
        ("fill('1')", "write it as fill(bid, value)"),
        ("click('#send')", "must be an id from the tree"),
        ("click('1'", "line 1: '(' was never closed"),
        ("scroll(0, 1e999)", "delta_y of scroll"),
        ("noop(60_000)", "wait_ms of noop"),
        ("set_viewport(9999, 500)", "width of set_viewport"),
        ("goto('javascript:alert(1)')", "must be a whole URL"),
        ("goto('view-source:file:///x')", "must be a whole URL"),
        ("goto('file://elsewhere/x')", "must be a whole URL"),
        (r"goto('http://a.example\\@localhost')", "must not hold a backslash"),
        pytest.param("noop()\n" * (limits.BROWSER_ACTIONS + 1), "at most 50 actions", id="many"),
        pytest.param(" " * (limits.BROWSER_CODE_CHARS + 1), "at most 100000", id="long"),
        pytest.param(f"noop({'-' * 90_000}1)", "nested too deeply", id="deep"),
        pytest.param(f"noop({'1+' * 45_000}1)", "deeply|plain string", id="lopsided"),
    ],
)
def test_unsupported_code_is_refused_with_the_reason(code, cause):
    with pytest.raises(InvalidInputError, match=cause if "|" in cause else re.escape(cause)):
        read(code)


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("localhost:3000/a?b#c", "http://localhost:3000/a?b#c"),
        ("[::1]:80", "http://[::1]:80"),
        ("example.com", "https://example.com"),
        ("FILE://localhost/w/x/%2e%2e/a b#top", "file:///w/a%20b#top"),
    ],
)
def test_a_url_is_normalised(given, url):
    assert read(f"goto({given!r})") == [("goto", url)]


@given(st.sampled_from(list(ACTIONS)), st.lists(st.text() | st.floats() | st.lists(st.text())))
def test_no_arguments_break_the_parser(action, arguments):
    with suppress(InvalidInputError):
        assert read(f"{action}({repr(arguments)[1:-1]})")[0][0] == action


def test_each_browser_action_is_implemented_described_and_documented():
    assert {name for name in vars(BrowserActions) if name[0] != "_"} == ACTIONS.keys() - {"on_site"}
    for text in (
        tools.BrowserTool.__doc__,
        (ROOT / "docs/reference/browser-actions.md").read_text(),
    ):
        assert [name for name in ACTIONS if not re.search(rf"\b{name}\(", text)] == []
