"""Tests of the verdicts on MCP servers and registered tools, and of the fold's rules for them.

No server or tool is run.
"""

import pytest

from handrail_runtime.project_config.agent_types import agent_type
from handrail_runtime.project_config.syntax.front_matter import read_page
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    McpOrUserToolSpec,
    ModelReplyToolCallRecord,
)
from handrail_schemas.fold import system_actions
from handrail_schemas.fold.due_work import due
from handrail_schemas.policy.policy_file import InvalidPolicyError, parse
from handrail_schemas.tools import tool_names
from handrail_security.decisions import PolicyEvaluationContext, decide
from tests.support.log_builder import LogBuilder

RUN = {"command": "server"}
WITH_SECRET = RUN | {"env": {"KEY": "${TOKEN}"}}
ALLOW = '[[allow]]\ntool = "mcp__s"'
NO_TERMINAL = '[[deny]]\ntool = "terminal"'


def spec(name, risk="UNKNOWN"):
    return McpOrUserToolSpec(name=name, parameters={}, risk=risk)


def policy_context(policy="", registered=(), routine=None, **settings):
    created = ConversationCreatedPayload(workspace="/project", **settings)
    return PolicyEvaluationContext(
        created, parse(policy, "policy.toml"), routine=routine, registered=registered
    )


@pytest.mark.parametrize(
    ("server", "settings", "decision"),
    [
        (RUN, {}, "allow"),
        (RUN, {"confirm": "always"}, "ask"),
        (RUN, {"sandbox": "local", "confirm": "never"}, "deny"),
        (RUN | {"own": True}, {"sandbox": "local", "confirm": "never"}, "allow"),
        (RUN, {"policy": '[[deny]]\ntool = "mcp__*"'}, "deny"),
        (RUN, {"policy": NO_TERMINAL}, "deny"),
        (RUN | {"own": True}, {"policy": NO_TERMINAL}, "allow"),
        (WITH_SECRET, {}, "ask"),
        (WITH_SECRET, {"policy": ALLOW}, "ask"),
        (WITH_SECRET, {"policy": '[[allow]]\ncommand = "server"'}, "ask"),
        (WITH_SECRET | {"own": True}, {}, "allow"),
        (RUN | {"own": True}, {"policy": ALLOW, "confirm": "always"}, "allow"),
        ({"command": "sh", "args": ["-c", "git push --force"]}, {}, "ask"),
        ({"command": "${A:-git}", "args": ["${B:-push}", "--force"]}, {}, "ask"),
        ({"command": "echo", "args": ["$(git push --force)", "; git push -f"]}, {}, "allow"),
        (
            {"command": "cat", "args": ["key"], "cwd": "${workspaceFolder}/private"},
            {"policy": '[[deny]]\npath = "private"'},
            "deny",
        ),
    ],
)
def test_verdicts_on_starting_a_server(server, settings, decision):
    use = {
        "server": {"name": "s", "source": "f"} | server,
        "secrets": ["TOKEN"] * ("env" in server),
    }
    call = ModelReplyToolCallRecord(action_id="a", tool="mcp__s", arguments=use)
    assert decide(call, policy_context(routine="mcp_server", **settings))[0] == decision
    assert decide(call, policy_context(**settings))[1].rule == "not-permitted"


@pytest.mark.parametrize(
    ("risk", "settings", "decision"),
    [
        ("UNKNOWN", {}, "allow"),
        ("UNKNOWN", {"sandbox": "local"}, "ask"),
        ("HIGH", {}, "ask"),
        ("HIGH", {"policy": ALLOW}, "allow"),
        ("HIGH", {"policy": '[[allow]]\ntool = "mcp__s2"'}, "ask"),
        ("LOW", {"policy": '[[deny]]\ntool = "mcp__s__getIssue"'}, "deny"),
        ("LOW", {"policy": '[[ask]]\ntool = "mcp__*__get*"'}, "ask"),
        ("LOW", {"mode": "plan"}, "allow"),
        ("MEDIUM", {"mode": "plan", "policy": ALLOW}, "deny"),
        ("LOW", {"tools": ["terminal"]}, "deny"),
        ("LOW", {"tools": ["mcp__s__get"]}, "deny"),
        ("LOW", {"tools": ["mcp__s__getissue"]}, "allow"),
    ],
)
def test_verdicts_on_a_call(risk, settings, decision):
    call = ModelReplyToolCallRecord(action_id="a", tool="mcp__s__getIssue", arguments={})
    assert (
        decide(call, policy_context(registered=[spec(call.tool, risk)], **settings))[0] == decision
    )


def test_a_policy_still_notices_a_misspelt_tool():
    with pytest.raises(InvalidPolicyError, match="user__FUNCTION"):
        parse('[[deny]]\ntool = "deploy"', "policy.toml")


def test_an_agent_type_cannot_get_a_forbidden_tool_through_its_server():
    head = "tools: grep, mcp__a, mcp__b__x, mcp__c\ndisallowedTools: mcp__a__drop, mcp__b"
    assert agent_type(read_page(f"---\n{head}\n---\nHi."), "n", "f").tools == ["grep", "mcp__c"]


def with_servers(*names):
    builder = LogBuilder.begun(guidance=True)
    builder.add("runtime.guidance", servers=[{"name": n, "source": "f", **RUN} for n in names])
    return builder


def request_system_action(builder, action_id, **instead):
    work = due(builder.state, "agent")
    call = system_actions.call_for(work.moment, builder.state, action_id).model_dump() | instead
    assert not builder.add("agent.routine", turn=work.turn, moment=work.moment, call=call).void
    return call


def test_only_allowed_servers_are_asked_for_tools_and_an_interrupt_skips_none():
    builder = with_servers("denied", "disguised", "good")
    request_system_action(builder, "a")
    builder.verdict("a", "deny")
    request_system_action(builder, "b", tool="think")
    builder.perform("b")
    request_system_action(builder, "c")
    builder.add("user.interrupt")
    builder.add("user.resume")
    assert request_system_action(builder, "d")["tool"] == "mcp__good"
    builder.perform("d")
    asked = request_system_action(builder, "e")["arguments"]["servers"]
    assert [use["server"]["name"] for use in asked] == ["good"]
    builder.perform("e", registered=[spec("mcp__good__x").model_dump()])
    assert builder.state.tools.registered == [spec("mcp__good__x")]
    assert builder.due()[0].startswith("think")


def test_registering_a_servers_tool_cannot_bypass_the_verdict_on_its_start():
    builder = LogBuilder.begun(
        registered=[spec(name).model_dump() for name in ("mcp__s__x", "user__f")]
    )
    assert [tool_names.without_prefix(each.name) for each in builder.state.tools.registered] == [
        "f"
    ]


def test_a_call_to_a_function_has_one_holder_and_one_result():
    def counts(actor, holder, **more):
        return not builder.add(f"{actor}.handling", action_id=action, holder=holder, **more).void

    builder, action, sealed = LogBuilder.begun(), "a", "sha256:" + "0" * 64
    builder.reply("a", "b", "c", tool="user__f")
    builder.verdict("a")
    assert not counts("user", "early")
    builder.start("a")
    assert [counts("user", "one"), counts("user", "two"), counts("runtime", "nobody")] == [1, 0, 0]
    assert [counts("user", who, sealed=sealed) for who in ("two", "one", "one")] == [0, 1, 0]
    builder.observe("a")
    builder.verdict(action := "b")
    builder.start("b")
    assert [counts("runtime", "nobody"), counts("user", "late")] == [1, 0]
    builder.observe("b", "failed")
    builder.verdict(action := "c")
    builder.start("c")
    builder.add("user.interrupt")
    assert not counts("user", "late")
