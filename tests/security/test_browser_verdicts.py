"""Tests of the verdicts on browser calls. No page is opened."""

import pytest

from handrail_schemas import tools
from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from handrail_schemas.policy.policy_file import PolicyRule, SecurityPolicy
from handrail_security.analyzer import analyze
from handrail_security.decisions import PolicyEvaluationContext, decide


def call(code):
    return ModelReplyToolCallRecord(action_id="a", tool="browser", arguments={"code": code})


@pytest.mark.parametrize(
    ("risk", "code"),
    [
        ("LOW", ""),
        ("LOW", "goto('localhost:3000'); scroll(0, 9); get_html()"),
        ("LOW", "goto('file:///w/index.html')"),
        ("MEDIUM", "fill('1', 'x'); click('2')"),
        ("MEDIUM", "on_site('app.localhost'); reload()"),
        ("MEDIUM", "goto('example.com')"),
        ("MEDIUM", "new_tab('http://localhost@example.com')"),
        ("HIGH", "on_site('example.com'); click('2')"),
        ("HIGH", "on_site('localhost.example.com'); keyboard_press('Enter')"),
        ("HIGH", "upload_file('1', ['a.txt', '~/.ssh/id_rsa'])"),
        ("HIGH", "goto('file:///w/x/../%2eenv')"),
    ],
)
def test_browser_calls_get_their_expected_risk(risk, code):
    assert analyze(tools.BrowserTool(code=code), "/w").finding.risk == risk


@pytest.mark.parametrize("code", ["goto('file:///w/a%2Epem')", "upload_file('1', 'keys/a.pem')"])
def test_a_path_rule_applies_to_the_browser(code):
    policy = SecurityPolicy(rules=[PolicyRule(decision="deny", path=["*.pem"], where="test")])
    assert (
        decide(
            call(code), PolicyEvaluationContext(ConversationCreatedPayload(workspace="/w"), policy)
        )[0]
        == "deny"
    )


def test_a_standing_approval_of_one_call_allows_no_other():
    allowed = call("on_site('example.com'); click('2')")
    context = PolicyEvaluationContext(
        ConversationCreatedPayload(workspace="/w"), standing_approvals=[allowed]
    )
    assert decide(allowed, context)[0] == "allow"
    assert decide(call("on_site('example.com'); click('3')"), context)[0] == "ask"


def test_an_allowed_path_does_not_allow_a_click():
    policy = SecurityPolicy(rules=[PolicyRule(decision="allow", path=["docs"], where="test")])
    both = call("goto('file:///w/docs/a.html'); on_site('example.com'); click('2')")
    assert (
        decide(both, PolicyEvaluationContext(ConversationCreatedPayload(workspace="/w"), policy))[0]
        == "ask"
    )
