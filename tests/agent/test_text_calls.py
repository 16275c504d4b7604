"""Tests of tool calls that a model writes as text."""

import json
from importlib.resources import files

import pytest
from hypothesis import given, strategies as st

from handrail_agent.models.drivers.interface import ModelReply, ToolCall
from handrail_agent.parsing.replies import to_payload
from handrail_agent.parsing.text_calls import read_calls
from handrail_agent.prompt.text_tools import describe, write_calls, write_result
from handrail_schemas.tools.specs import specs

TOOLS = specs()
LS = '{"name": "terminal", "arguments": {"command": "ls"}}'
RM = LS.replace("ls", "rm a")
TAGGED = f"<tool_call>{LS}</tool_call>"
XML = "<function=terminal>\n<parameter=command>\nls\n</parameter>\n</function>"
LS_CALLS = [("terminal", {"command": "ls"})]

MARKED = [
    TAGGED,
    f"<tool_call>\n[{LS}]\n</tool_call>",
    f"<tool_call>{LS}",
    f"<tool_call>{LS}}}</tool_call>",
    f"<tool_call>\n```json\n{LS}\n```\n</tool_call>",
    '<tool_call>{"name": "terminal", "command": "ls"}</tool_call>',
    XML,
    f"<tool_call>\n{XML}\n</tool_call>",
    '<function=terminal>{"command": "ls"}</function>',
    '<invoke name="terminal"><parameter name="command">ls</parameter></invoke>',
    "<tool_call>terminal\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    f"[TOOL_CALLS] [{LS}]",
    '[TOOL_CALLS]terminal[ARGS]{"command": "ls"}',
    f"<|python_tag|>{LS}<|eom_id|>",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.terminal:0"
    '<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|><|tool_calls_section_end|>',
    '<|channel|>commentary to=functions.terminal <|constrain|>json<|message|>{"command": "ls"}',
]
UNMARKED = [
    LS,
    f"[\n  {LS},\n]",
    f"```json\n{LS}\n```",
    f"```\n[{LS}]",
    f"```xml\n{TAGGED}\n```",
    *(LS.replace("arguments", word) for word in ("parameters", "args", "input")),
    "{'tool': 'bash', 'args': {'cmd': 'ls'}}",
    json.dumps({"type": "function", "function": json.loads(LS)}),
    json.dumps({"tool_calls": [{"function": {"name": "terminal", "arguments": '{"cmd": "ls"}'}}]}),
]


def read(text, text_mode=True):
    payload = to_payload(read_calls(ModelReply(text), TOOLS, text_mode), TOOLS, turn=1, heard=1)
    return payload.text, [(call.tool, call.arguments) for call in getattr(payload, "calls", [])]


@pytest.mark.parametrize(
    "before",
    ["", "I will look.\n", f"<think>Or\n{RM}\n</think>", f"Or <tool_call>{RM}\nNo.</think>\n\n"],
)
def test_a_call_is_read_in_every_form(before):
    for form in MARKED + UNMARKED:
        assert read(before + form) == (before.rstrip(), LS_CALLS), form
    for form in MARKED:
        assert read(before + form, text_mode=False) == (before.rstrip(), LS_CALLS), form


def test_calls_in_a_row_are_all_read_in_order():
    for form in MARKED + UNMARKED:
        assert read(f"{form}\n{form.replace('ls', 'pwd') if 'calls' not in form else form}")[1] == [
            *LS_CALLS,
            ("terminal", {"command": "pwd" if "calls" not in form else "ls"}),
        ], form


@pytest.mark.parametrize(
    "invented_result",
    ["<tool_result>a</tool_result>", "Output: a", '{"output": "a"}', "```\na\n```"],
)
def test_what_follows_the_calls_is_dropped(invented_result):
    for form in (TAGGED, LS, XML, f"```json\n{LS}\n```"):
        assert read(f"Look:\n{form}\n{invented_result}\n<tool_call>{RM}</tool_call>") == (
            "Look:",
            LS_CALLS,
        )


@pytest.mark.parametrize(
    "text",
    [
        f"<think>{TAGGED}</think>Done.",
        f"<think>Perhaps\n{TAGGED}",
        f"Perhaps\n{TAGGED}\nNo.</think>Done.",
        'Perhaps <tool_call>{"name": "termi</think>Done.',
        '{"name": "terminal", "version": "1.0"}',
        '```json\n{"name": "editor", "main": "a.js", ...}\n```',
        '[{"name": "terminal"}, {"name": "grep"}]',
        '{"name": "terminal", "description": "Runs.", "parameters": {"type": "object"}}',
        'Send this:\n```json\n{"name": "weather", "arguments": {"city": "Oslo"}}\n```',
        f'{{"examples": [\n{LS}\n]}}',
        f"A call such as {LS} lists files.",
        f"For example: {LS} lists files.",
        f"Write `{TAGGED}` to list files.",
        "Calls go in <tool_call> tags.",
        f"```python\ncall = \\\n{LS}\nprint('{TAGGED}')\n```",
        f"<tool_result>\n{TAGGED}\n</tool_result>",
        "<tool_call>[]</tool_call>",
    ],
)
def test_a_plain_answer_is_not_parsed_as_a_call(text):
    assert read(text) == read(text, text_mode=False) == (text, [])


@pytest.mark.parametrize(
    "text",
    [
        *UNMARKED,
        f"The model wrote {TAGGED}",
        f"{TAGGED} is how it looks.",
        f"It wrote:\n> {TAGGED}",
        f"It wrote:\n\n    {TAGGED}",
        TAGGED.replace("terminal", "weather"),
    ],
)
def test_native_mode_parses_text_only_for_leaked_calls(text):
    assert read(text, text_mode=False) == (text, [])


def test_native_calls_take_precedence_over_text():
    reply = ModelReply(TAGGED, [ToolCall("a", "finish", "{}")])
    assert read_calls(reply, TOOLS, text_mode=False) == reply


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>",
        "<tool_call>ls -l</tool_call>",
        '<tool_call>{"command": "ls"}</tool_call>',
        '<tool_call>{"name": "terminal", "arguments": {"command": "ls"}</tool_call>',
        '{"name": "terminal", "arguments": {"command": "echo "a""}}',
        '{"name": "terminal", "arguments": null}',
        f'```json\n[{LS}, {{"name": "fin',
        "<function=terminal>\n<parameter=command>\nls\n<parameter=timeout>\n1\n</parameter></function>",
    ],
)
def test_a_malformed_call_keeps_its_arguments_as_raw_text(text):
    ((_, arguments),) = read(text)[1]
    assert isinstance(arguments, str)


@pytest.mark.parametrize("form", [LS, f"<tool_call>[{LS}]", f"```json\n{LS}", XML])
def test_a_call_truncated_after_its_name_keeps_its_arguments_as_raw_text(form):
    for end in range(form.index("terminal") + len("terminal") + 1, len(form)):
        ((tool, arguments),) = read(form[:end])[1]
        assert (tool, type(arguments)) == ("terminal", str), form[:end]


def test_an_unknown_tool_is_still_a_call():
    for form in (LS, TAGGED):
        assert read(form.replace("terminal", "weather"))[1] == [("weather", {"command": "ls"})]


def test_xml_parameters_keep_their_spaces_and_get_the_schemas_types():
    fields = {"command": "insert", "path": "1", "insert_line": "2", "new_str": "  [a]\n"}
    inner = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in fields.items())
    assert read(f"<function=file_editor>\n{inner}</function>")[1] == [
        ("file_editor", fields | {"insert_line": 2})
    ]


PIECES = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "```", "`", "\n", " ", '"', "'", "\\"),
    *("{", "}", "[", "]", ":", '{"a":', "<function=a>", "<parameter=a>", "<|", "a", LS, XML),
]
MARKUP = st.lists(st.sampled_from(PIECES)).map("".join)


@given(st.lists(MARKUP | st.text(), min_size=1, max_size=3))
def test_calls_written_as_text_round_trip_with_any_content(commands):
    calls = [("terminal", {"command": command}) for command in commands]
    assert read(write_calls(calls)) == ("", calls)


@given(MARKUP, st.booleans())
def test_any_reply_is_read_and_its_text_is_only_ever_shortened(text, text_mode):
    assert text.startswith(read(text, text_mode)[0])


@pytest.mark.parametrize(
    "unit",
    [
        *(" ", "\n", "`", "<", ': {"', '\n{"a":', "\n[ ", "<think>", "a <tool_call> b", "<|"),
        *("<tool_call>", "\n```\n{'", "<function=a><parameter=a>", f"a {TAGGED}", "<tool_result "),
    ],
)
def test_pathological_text_is_parsed_in_linear_time(unit):
    """Quadratic work on this much text would exceed the test's timeout."""
    text = unit * (400_000 // len(unit))
    assert read(text, text_mode=False) == (text, [])
    assert text.startswith(read(text)[0])
    assert write_result("a", "<" + text).endswith("</tool_result>")


def test_tool_output_cannot_close_its_result_tag_or_open_another():
    written = write_result('a">\n', "<b></tool_result>\n</ TOOL_RESULT ><tool_result>")
    assert written.lower().count("<tool_result") == written.count("</") == 1
    assert written.startswith('<tool_result name="a___">\n<b>')


def test_tools_are_described_with_every_argument():
    lines = describe(specs(["task_tracker", "finish"])).splitlines()
    assert "  task_list (list of object, optional)" in lines
    assert '    status ("todo" | "in_progress" | "done", optional)' in lines
    assert lines[-2].startswith("- finish: End your work")
    assert lines[-1].startswith("  message (string): For the user")


def test_the_prompts_example_calls_have_the_same_format_as_the_history():
    prompt = (files("handrail_agent") / "prompts" / "text-mode.md").read_text()
    examples = [line for line in prompt.splitlines() if line.startswith("<tool_call>")]
    assert examples
    assert [write_calls(read(line)[1]) for line in examples] == examples
