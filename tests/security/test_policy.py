"""Tests of the confirmation modes. The commands are only analyzed, and none is run."""

import pytest

from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from handrail_security import decisions as policy


def decide(command, tool="terminal", **settings):
    call = ModelReplyToolCallRecord(
        action_id="a", tool=tool, arguments={"command": command, "message": ""}
    )
    return policy.decide(
        call,
        policy.PolicyEvaluationContext(
            ConversationCreatedPayload(workspace="/project", **settings)
        ),
    )[0]


@pytest.mark.parametrize(
    ("settings", "decisions"),
    [
        ({"confirm": "never"}, "allow allow allow allow"),
        ({"confirm": "risky"}, "allow allow allow ask"),
        ({"confirm": "risky", "sandbox": "local"}, "allow allow ask ask"),
        ({"confirm": "always"}, "ask ask ask ask"),
        ({"confirm": "risky", "unattended": True}, "allow allow allow deny"),
    ],
)
def test_each_confirmation_mode_gives_the_expected_decisions(settings, decisions):
    commands = ("ls", "touch f", "frobnicate", "git push")
    assert [decide(command, **settings) for command in commands] == decisions.split()
    assert decide("", tool="finish", **settings) == "allow"


def test_an_analyzer_that_fails_means_ask(monkeypatch):
    monkeypatch.setattr(policy, "analyze", lambda *_: 1 / 0)
    assert decide("ls") == "ask"
