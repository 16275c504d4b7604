"""A rule applies to every tool that it can name, and no part of a policy is silently ignored."""

import pytest

from handrail_schemas import tools
from handrail_schemas.events.payloads import PORTAL, ConversationCreatedPayload, McpOrUserToolSpec
from handrail_schemas.policy.policy_file import parse
from handrail_security.decisions import PolicyEvaluationContext, decide, decide_portal
from tests.security.test_rules import call, policy_context

CALLS = {
    "terminal": {"command": "ls"},
    "python": {"code": "1"},
    "file_editor": {"command": "view", "path": "a"},
    "grep": {"pattern": "a"},
    "glob": {"pattern": "a"},
    "browser": {"code": "noop()"},
    "think": {"thought": "a"},
    "task_tracker": {"command": "view"},
    "skill": {"skill": "a"},
    "recall": {"step": 1},
    "delegate": {"tasks": [{"task": "a"}]},
    "take_changes": {"conversation": "a"},
    "finish": {"message": "a"},
    "guest": {"title": "a", "kind": "other"},
    "portal": {"to": "editor"},
    "mcp__s": {"server": {"name": "s", "source": "a", "command": "x", "own": True}, "secrets": []},
    "mcp__s__t": {},
    "user__f": {},
}


def decision(tool, policy, **settings):
    registered = [
        McpOrUserToolSpec(name=name, description="", parameters={})
        for name in ("mcp__s__t", "user__f")
    ]
    given = PolicyEvaluationContext(
        ConversationCreatedPayload(workspace="/project", agent="outside", **settings),
        parse(policy, "policy.toml"),
        routine="mcp_server" if tool == "mcp__s" else None,
        registered=registered,
    )
    made, finding = (decide_portal if tool == PORTAL else decide)(call(CALLS[tool], tool), given)
    assert finding.rule not in ("invalid-call", "not-permitted"), finding.reason
    return made


def test_these_tests_cover_every_built_in_tool():
    assert tools.TOOLS.keys() <= CALLS.keys()


@pytest.mark.parametrize("tool", CALLS)
def test_each_tool_honours_each_decision(tool):
    allow, ask, deny = (f"[[{each}]]\ntool = '{tool}'\n" for each in ("allow", "ask", "deny"))
    assert decision(tool, allow, confirm="always") == "allow"
    assert decision(tool, allow + ask, confirm="never") == "ask"
    assert decision(tool, ask, unattended=True) == "deny"
    assert decision(tool, allow + ask + deny, confirm="never") == "deny"


def test_denying_every_tool_still_lets_the_agent_finish():
    denied = {tool for tool in CALLS if decision(tool, "[[deny]]\ntool = '*'") == "deny"}
    assert CALLS.keys() - denied == {"finish"}


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("[[deny]]\ntool='portal'\npath='a'", "policy.toml:1: portal has no paths"),
        ("\n[[ask]]\ntool='mcp__s__t'\ncommand='a'", "policy.toml:2: mcp__s__t has no commands"),
        ("[[allow]]\ntool='terminal'\npath='a'", "a path alone allows nothing"),
        ("[[allow]]\ntool='terminal'\ncommand=[]", "command is empty, so this allows nothing"),
        ("[[deny]]\ntool='python'\npath=[]", "path is empty, and is ignored"),
        ("confirm='always'\nConfirm='never'", "confirm is given twice"),
    ],
)
def test_policy_entries_that_have_no_effect_are_reported(text, warning):
    [reported] = parse(text, "policy.toml").warnings
    assert warning in reported


def test_an_empty_list_of_commands_allows_none():
    assert (
        decide(call("git push"), policy_context("[[allow]]\ntool='terminal'\ncommand=[]"))[0]
        == "ask"
    )


def test_a_repositorys_allow_rule_is_reported_as_ignored():
    [warning] = policy_context("", "[[deny]]\ncommand='a'\n[[allow]]\ncommand='b'").policy.warnings
    assert warning.startswith(".handrail/policy.toml:3: this allow rule is ignored")
