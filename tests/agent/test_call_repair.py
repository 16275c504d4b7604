"""Tests of the repair of misspelt tool names and arguments."""

import json

import pytest
from hypothesis import given, strategies as st

from handrail_agent.models.drivers.interface import ModelReply, ToolCall
from handrail_agent.parsing.replies import to_payload
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.tools import parse
from handrail_schemas.tools.specs import specs

TOOLS = specs()
LS = {"command": "ls"}


def repaired_call(name, arguments, tools=TOOLS):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return to_payload(ModelReply("", [ToolCall("id", name, text)]), tools, turn=1, heard=1).calls[0]


def external_tool(name="lookup", **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.mark.parametrize(
    "name",
    [
        *("Terminal", "bash", "Bash", "executeBash", " terminal\n", "terminal()"),
        *("functions.terminal", "functions.shell:0", "terminal<|channel|>commentary"),
    ],
)
def test_a_misspelt_tool_name_is_repaired(name):
    call = repaired_call(name, LS)
    assert (call.tool, call.arguments) == ("terminal", LS)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (json.dumps(json.dumps(LS)), "ls"),
        ('```json\n{"command": "ls"}\n```', "ls"),
        ('{"command": "echo ,}",}', "echo ,}"),
        ('{"command": "a\n\tb"}', "a\n\tb"),
        ("{'command': 'echo \"it\\'s\" True\\n'}", 'echo "it\'s" True\n'),
        ('{command: "ls"}', "ls"),
        ('{"command": "ls"}{"command": "ls"}', "ls"),
        ('{}{"command": "ls"}', "ls"),
        ('{"command": "ls"}}<|call|>', "ls"),
        ('{"arguments": {"command": "ls"}}', "ls"),
        ('{"name": "terminal", "parameters": "{\\"cmd\\": \\"ls\\"}"}', "ls"),
        (r'{"command": "grep \"\d\" -r . \;"}', r'grep "\d" -r . \;'),
    ],
)
def test_misspelt_arguments_are_repaired(text, command):
    assert repaired_call("terminal", text).arguments == {"command": command}


@pytest.mark.parametrize(
    ("name", "written", "tool", "expected"),
    [
        (
            "terminal",
            {"cmd": "5", "timeout": "2.5", "isInput": "False"},
            "terminal",
            {"command": "5", "timeout": 2.5, "is_input": False},
        ),
        (
            "str_replace",
            {"file_path": "a", "old_string": "[1]", "new_string": 2},
            "file_editor",
            {"command": "str_replace", "path": "a", "old_str": "[1]", "new_str": "2"},
        ),
        (
            "view",
            {"path": "a", "view_range": '[1, "9"]'},
            "file_editor",
            {"command": "view", "path": "a", "view_range": [1, 9]},
        ),
        (
            "write_file",
            {"filename": "a", "content": "{'a': None,}"},
            "file_editor",
            {"command": "create", "path": "a", "file_text": "{'a': None,}"},
        ),
        ("Skill", {"name": "pdf"}, "skill", {"skill": "pdf"}),
        (
            "TodoWrite",
            {"todos": [{"content": "a", "status": "completed"}, "b"]},
            "task_tracker",
            {"task_list": [{"title": "a", "status": "done"}, {"title": "b"}]},
        ),
        ("delegate", {"task": "a"}, "delegate", {"tasks": [{"task": "a"}]}),
        ("delegate", {"tasks": {"prompt": "a"}}, "delegate", {"tasks": [{"task": "a"}]}),
        ("final_answer", {"answer": 42}, "finish", {"message": "42"}),
    ],
)
def test_argument_names_and_types_are_repaired_to_match_the_schema(name, written, tool, expected):
    call = repaired_call(name, written)
    assert (call.tool, call.arguments) == (tool, expected)
    assert parse(call).name == tool


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("terminal", text) for text in ("null", "[]", "ls", '"ls"', '[{"command": "ls"}]')),
        ("terminal", '{"command": "ls"}{"command": "pwd"}'),
        ("terminal", '{"command": "ls"}{"command": "ls'),
        ("terminal", '{"command": "ls"}, "timeout": 1}'),
        ("terminal", '{"command": "echo "hi""}'),
        ("terminal", '{"command": "ls", "timeout": 1 0}'),
        ("terminal", '{"command": "ls", "timeout": 1e999}'),
        ("terminal", '{"command": ["ls", "pwd"]}'),
        ("terminal", r'{"command": "grep \bword\d"}'),
        ("file_editor", '{"path": "a", "file_text": "b"}'),
        ("file_editor", '{"command": "view", "file": "a", "filename": "b"}'),
        ("write_file", '{"path": "a", "content": "b", "append": true}'),
        ("view", '{"command": "create", "path": "a", "file_text": "b"}'),
        ("terminate", '{"command": "ls"}'),
        pytest.param("terminal", "[" * 100_000 + "]" * 100_000, id="deep"),
    ],
)
def test_an_ambiguous_call_is_refused(name, text):
    with pytest.raises(InvalidInputError):
        parse(repaired_call(name, text))


@pytest.mark.parametrize(
    "serialize", [json.dumps, repr, lambda value: json.dumps(json.dumps(value))]
)
def test_truncated_arguments_are_never_completed(serialize):
    text = serialize({"command": "rm -r '{a}' \"b\"/c", "timeout": 10})
    assert parse(repaired_call("terminal", text)).timeout == 10
    for end in range(1, len(text)):
        assert repaired_call("terminal", text[:end]).arguments == text[:end]


def test_names_are_repaired_only_to_offered_tools_and_exact_names_win():
    assert repaired_call("bash", LS, specs(["finish"])).tool == "bash"
    tools = [*TOOLS, external_tool("bash", path={"type": "string"}, file={"type": "integer"})]
    call = repaired_call("bash", {"file": "3"}, tools)
    assert (call.tool, call.arguments) == ("bash", {"file": 3})


def test_valid_arguments_of_a_tool_with_an_unusual_json_schema_are_unchanged():
    fields = {"input": {"type": "object"}, "a": True, "b": {"type": ["string", "null"]}}
    tool = external_tool(**fields, c={"type": "array", "items": True}, d={"enum": [1, None]})
    for written in ({"input": {"a": "1"}}, {"a": "1", "b": "null", "c": ["2"], "d": "1"}):
        assert repaired_call("lookup", written, [tool]).arguments == written


@given(st.text(), st.text(), st.booleans())
def test_a_valid_call_is_unchanged(old, new, ascii_only):
    arguments = {"command": "str_replace", "path": "a", "old_str": old, "new_str": new}
    text = json.dumps(arguments, ensure_ascii=ascii_only)
    assert repaired_call("file_editor", text).arguments == arguments
