"""Tests of policy files and the decisions of their rules. No command here is run."""

from dataclasses import replace

import pytest

from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from handrail_schemas.policy.policy_file import InvalidPolicyError, parse
from handrail_security.decisions import PolicyEvaluationContext, decide, decide_connection
from handrail_security.risk import RiskFinding
from tests.support.docs import examples

[(_, DOCUMENTED)] = examples("toml policy")


def call(given, tool="terminal"):
    arguments = {"command": given} if isinstance(given, str) else given
    return ModelReplyToolCallRecord(action_id="a", tool=tool, arguments=arguments)


def policy_context(text="", repository=None, standing_approvals=(), **settings):
    policy = parse(text, "policy.toml").tightened_by(repository)
    return PolicyEvaluationContext(
        ConversationCreatedPayload(workspace="/project", **settings), policy, standing_approvals
    )


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("git push --force", "deny"),
        ("git push origin agent/x --force", "deny"),
        ("ls && env A=1 /usr/bin/git -C sub push --force=yes", "deny"),
        ("echo $(bash -c 'terraform destroy')", "deny"),
        ("cat keys/server.pem", "deny"),
        ("cd config && cat credentials/db", "deny"),
        ("echo x > migrations/released/1.sql", "deny"),
        ("cat migrations/released/1.sql", "allow"),
        ("echo git push --force", "allow"),
        ("terraform $WHAT", "ask"),
        ("git push origin agent/fix", "allow"),
        ("cd sub && git push origin agent/fix | tail -1", "allow"),
        ("git push origin main", "ask"),
        ("git push origin agent/x:main", "ask"),
        ("git push origin agent/x +HEAD:main", "ask"),
        ("git push origin agent/x --delete main", "ask"),
        ("git push origin agent/fix; git push origin main", "ask"),
        ("git push origin agent/fix; rm -rf src", "ask"),
        ("git push origin agent/fix > ~/.bashrc", "ask"),
        ("git push origin agent/fix $MORE", "ask"),
    ],
)
@pytest.mark.parametrize("confirm", ["never", "risky"])
def test_the_example_policy_in_the_docs_gives_the_expected_decisions(command, decision, confirm):
    assert decide(call(command), policy_context(DOCUMENTED, confirm=confirm))[0] == decision


def test_deny_applies_to_every_tool_and_to_input_and_overrides_every_allow():
    text = "[[allow]]\ntool='*'\n[[deny]]\npath='*.pem'\n[[deny]]\ncommand='rm -rf'\nreason='No.'"
    calls = [
        call({"command": "view", "path": "/project/a/../b.pem"}, "file_editor"),
        call({"pattern": ".", "path": "b.pem"}, "grep"),
        call({"command": "rm -f -r x", "is_input": True}),
    ]
    decided = [
        decide(each, policy_context(text, standing_approvals=calls, confirm="never"))
        for each in calls
    ]
    assert [decision for decision, _ in decided] == ["deny"] * 3
    assert (decided[2][1].rule, decided[2][1].reason[-3:]) == ("policy.toml:5", "No.")
    assert decide(call("git push"), policy_context(text))[0] == "allow"


def test_an_allow_rule_matches_extra_arguments_only_with_an_ellipsis():
    given = policy_context("[[allow]]\ncommand=['rm -rf src', 'git push *', 'gh pr create ...']")
    commands = ["rm -rf src", "gh pr create --title 'a: [b]'", "rm -rf src ~", "git push --all"]
    assert [decide(call(each), given)[0] for each in commands] == ["allow", "allow", "ask", "ask"]


def test_a_repository_can_tighten_the_policy_but_never_loosen_it():
    loose = "confirm='never'\nnetwork='on'\n[[allow]]\ntool='*'\n[[allow]]\nhost='*'"
    given = policy_context(
        "confirm='risky'\nnetwork='ask'", loose, confirm="never", network="on", allow_hosts=["*"]
    )
    assert decide(call("git push"), given)[0] == "ask"
    assert decide_connection(call({"host": "example.com", "port": 443}), given)[0] == "ask"
    assert decide(call("ls"), policy_context("", "confirm='always'"))[0] == "ask"
    assert (
        decide(call("ls"), policy_context("[[allow]]\ncommand='ls'", "[[deny]]\ncommand='ls'"))[0]
        == "deny"
    )


def test_a_standing_approval_covers_only_that_exact_command():
    given = policy_context(standing_approvals=[call({"command": "git push", "timeout": 5})])
    assert [decide(call(c), given)[0] for c in ("git push", "git push -f")] == ["allow", "ask"]


@pytest.mark.parametrize(
    ("tool", "allowed", "other", "decision"),
    [
        ("grep", {"pattern": ".", "include": "*.py"}, {"include": ".env"}, "ask"),
        ("skill", {"skill": "tidy"}, {"skill": "deploy"}, "ask"),
        ("terminal", {"command": "ls"}, {"summary": "Look.", "is_input": False}, "allow"),
        ("file_editor", {"command": "create", "path": "a", "file_text": ""}, {"path": "b"}, "ask"),
        (
            "file_editor",
            {"command": "create", "path": "a", "file_text": ""},
            {"file_text": "more"},
            "allow",
        ),
    ],
)
def test_a_standing_approval_ignores_only_irrelevant_arguments(tool, allowed, other, decision):
    given = policy_context("[[ask]]\ntool='*'", standing_approvals=[call(allowed, tool)])
    assert decide(call(allowed | other, tool), given)[0] == decision


@pytest.mark.parametrize(
    ("policy", "commands", "secrets", "decision"),
    [
        ("[[allow]]\npath='docs'", ["cat docs/a; git push --force"], [], "ask"),
        ("[[allow]]\npath='docs'", ["cat docs/a; echo $TOKEN"], ["TOKEN"], "ask"),
        ("[[deny]]\ncommand='git push'", ["cat <<END", "git push"], [], "deny"),
        ("", ["cd /tmp", "rm -rf src"], [], "ask"),
    ],
)
def test_each_hook_is_judged_as_it_would_be_in_a_terminal(policy, commands, secrets, decision):
    hooks = {"event": "Stop", "commands": commands, "secrets": secrets, "own": False}
    given = replace(policy_context(policy), routine="Stop")
    assert decide(call(hooks, "handrail.hooks"), given)[0] == decision


def test_an_opinion_raises_a_risk_and_never_lowers_it():
    def outcome(command, label=None, opinion="LOW", text=""):
        given = call({"command": command, "security_risk": label})
        decision, finding = decide(given, policy_context(text), [RiskFinding(opinion, "r", "r")])
        return decision, finding.risk

    assert outcome("git push", "LOW") == outcome("ls", "high") == ("ask", "HIGH")
    assert outcome("ls", opinion="HIGH", text="[[allow]]\ncommand='ls'") == ("ask", "HIGH")
    assert outcome("ls", ["nonsense"]) == ("allow", "LOW")


@pytest.mark.parametrize(
    ("network", "decisions"),
    [
        ("off", "allow deny deny deny deny deny"),
        ("ask", "allow ask ask allow ask deny"),
        ("on", "allow allow allow allow ask deny"),
    ],
)
def test_host_rules_and_the_network_mode_decide_each_connection(network, decisions):
    text = "[[allow]]\nhost=['ok.test','*.Bad.test']\n[[ask]]\nhost='ask.test'"
    text += "\n[[deny]]\nhost='*.bad.test'"
    given = policy_context(text, network=network, allow_hosts=["*.mine.test", "a.bad.test:22"])
    targets = [("a.mine.test", 443), ("a.mine.test", 22), ("notmine.test", 443), ("ok.test", 80)]
    targets += [("ask.test", 443), ("a.bad.test", 22)]
    decided = [decide_connection(call({"host": h, "port": p}), given)[0] for h, p in targets]
    assert decided == decisions.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n[[deny]\n", "line 2: this is not TOML"),
        ("\n[[denny]]\ntool='grep'", "line 2: 'denny' is not known here. Did you mean deny?"),
        (
            "[[deny]]\ntool='grep'\n\n[[deny]]\ncomand='x'",
            "line 5: 'comand' .* Did you mean command",
        ),
        ("[[deny]]\ntool='grep'\n[[deny]]\nreason='x'", "line 3: a rule needs"),
        ("[[deny]]\ntool='bash'", "line 1: there is no tool 'bash'"),
        ("[[deny]]\n\nhost='https://example.com'", "line 3: host: write a host like"),
        ("[[deny]]\npath=5", "line 2: path: it must be some text"),
        ("[[deny]]\npath=''", "line 2: path: it must be some text"),
        ("[[deny]]\ncommand='rm \"'", "line 1: No closing quotation"),
        ("deny=['rm']", "line 1: write each rule as a table"),
        ("\nconfirm='sometimes'", "line 2: confirm must be one of"),
        ("#" * 300_000, "is over 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_names_the_line_and_the_cause(text, cause):
    with pytest.raises(InvalidPolicyError, match=f"^p.toml.*{cause}"):
        parse(text, "p.toml")


def test_letter_case_and_pasted_spaces_do_not_matter():
    assert decide(call("git push"), policy_context("[[deny]]\ncommand='git\xa0push'"))[0] == "deny"
    given = policy_context("Confirm='NEVER'\n[Deny]\nTool='File_Editor'\nPATH='a '\nAccess='Write'")
    create = call({"command": "create", "path": "a", "file_text": ""}, "file_editor")
    assert decide(create, given)[0] == "deny"
