"""Runs Claude Code through its ACP adapter from the npm registry, with a scripted model."""

import os

import pytest

from handrail.testing import call
from tests.support.docs import examples
from tests.support.nodejs import npm
from tests.support.packages import cached
from tests.support.providers import FakeAnthropicMessages

PACKAGE = "@zed-industries/claude-code-acp@0.16.2"
KEY = "made-up-model-key"


class Provider(FakeAnthropicMessages):
    """A fake Anthropic API that requires the key and accepts beta parameters."""

    def check(self, body):
        pass

    def answer(self, path, headers, body):
        assert headers.get_all("x-api-key") == [KEY]
        if not body.get("tools"):  # Claude Code also asks a small model about each command.
            headers["X-Handrail-Purpose"] = "title"
        return super().answer(path.partition("?")[0], headers, body)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_external_agent_does_a_task_and_has_one_request_refused(cli, workspace, home):
    how = ["install", "--global", "--silent", "--ignore-scripts", "--no-audit"]
    prefix = cached("claude-code-acp", lambda folder: npm(folder, *how, "--prefix=.", PACKAGE))
    script = [
        call("Write", file_path=str(workspace / "notes"), content="by Claude Code\n"),
        call("Bash", command="touch forbidden"),
        call("Bash", command="cp notes copy && env > seen"),
        "The notes are written.",
    ]
    home.mkdir()
    (home / "policy.toml").write_text("[[deny]]\ncommand = 'touch forbidden'\n")
    with Provider(script) as provider:
        [(_, table)] = examples("toml agents")
        (home / "config.toml").write_text(table.replace("https://api.anthropic.com", provider.url))
        env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "ANTHROPIC_API_KEY": KEY}
        env["HANDRAIL_POLICY"] = str(home / "policy.toml")
        events = cli.events("run", "Write the notes.", "--agent", "claude", **env)
    assert (workspace / "copy").read_text() == "by Claude Code\n"
    assert not (workspace / "forbidden").exists()
    assert KEY not in (workspace / "seen").read_text() + str(events)
    calls = {c["action_id"]: c["tool"] for e in events for c in e["payload"].get("calls", ())}
    verdicts = [e["payload"] for e in events if e["kind"] == "verdict"]
    judged = [(calls.get(v["action_id"]), v["decision"]) for v in verdicts]
    own = [each for each in judged if each[0] not in (None, "handrail.guest")]
    assert own == [("file_editor", "allow"), ("terminal", "deny"), ("terminal", "allow")]
    assert [e["payload"]["text"] for e in events if e["kind"] == "message"][
        -1
    ] == "The notes are written."
