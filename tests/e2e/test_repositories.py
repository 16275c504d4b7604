"""Tests of repositories, hooks and plugins from the command line and the SDK."""

import json

import pytest

from handrail import Agent, Conversation
from tests.support.docs import examples
from tests.support.folders import repository, write
from tests.support.git_server import TOKEN, git_server
from tests.support.processes import kill, processes_under
from tests.support.projects import HOOKS, hooks
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import wait_until


@pytest.fixture
def url(tmp_path):
    [(_, guards)] = examples("jsonc hooks")
    files = {HOOKS: guards, ".openhands/setup.sh": "echo Installing", "README": "old\n"}
    repository(tmp_path / "served" / "project", files)
    with git_server(tmp_path / "served") as server:
        yield f"{server.url}/project"


def test_a_run_on_a_repository_with_a_plugin_shows_all_that_ran(cli, url, tmp_path):
    write(tmp_path / "plugin", {"commands/mend.md": "Mend $ARGUMENTS."})
    model = cli.script(sh("git push"), sh("echo new > README"), FINISH)
    options = ["--repo", url, "--secret", "REPO_TOKEN", "--plugin", tmp_path / "plugin"]
    shown = cli("run", "/mend README", *options, "--confirm", "never", REPO_TOKEN=TOKEN).stdout

    for part in (f"clone {url}", "Installing", "hook PreToolUse", "objects: Do not push."):
        assert part in shown
    assert model.requests[0]["messages"][-1]["content"].endswith("Mend README.")
    patch = cli("diff", cli.latest()["id"]).stdout
    assert (patch.count("diff --git"), patch.endswith("-old\n+new\n")) == (1, True)


def test_the_sdk_clones_through_a_gateway(cli, url, tmp_path):
    model = cli.script(sh("git push"), sh("cat README /run/handrail/plugins/mine/data"), FINISH)
    write(tmp_path, {"mine/plugin.json": "{}", "mine/data": "more"})
    write(tmp_path, {"policy.toml": f'[[allow]]\nhost = "{url.split("/")[2]}"'})
    env = {"HANDRAIL_API_KEY": "key", "HANDRAIL_POLICY": str(tmp_path / "policy.toml")}
    how = {"url": cli.serve("up", "--port", 0, **env).url, "api_key": "key", "confirm": "never"}
    how |= {"repo": url, "secrets": {"REPO_TOKEN": TOKEN}, "plugins": [tmp_path / "mine"]}
    with Conversation(Agent(), **how) as conversation:
        conversation.send_message("Look.")
        conversation.run()
    assert "Do not push." in tool_results(model)[0]
    assert tool_results(model)[1] == "old\nmore\n[exit code 0]"


def test_hooks_still_apply_after_everything_is_killed_during_a_hook(cli, workspace, tmp_path):
    write(workspace, {HOOKS: hooks(PreToolUse=f"{BLOCKING_COMMAND}; ! grep -q danger")})
    model = cli.script(sh("touch danger"), sh("echo 1 >> count"), FINISH)
    run = cli.start("run", "count", "--json")
    id = json.loads(run.stdout.readline())["conversation_id"]
    wait_until((workspace / "begun").exists)
    kill(processes_under(tmp_path))
    write(workspace, {"go": "", HOOKS: "{}"})
    cli("resume", id)
    assert "failed, with exit code 1" in tool_results(model)[0]
    assert ((workspace / "count").read_text(), (workspace / "danger").exists()) == ("1\n", False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--repo", f"http://me:{TOKEN}@127.0.0.1/a"], "would put a login on the log"),
        (["--repo", "../project"], "clone it and use --workspace"),
        (["--repo", "http://127.0.0.1/a", "--workspace", "b"], "Leave out the workspace"),
    ],
)
def test_configuration_errors_are_reported_before_anything_starts(cli, options, cause):
    said = cli("run", "task", *options, status=1).stderr
    assert (cause in said, TOKEN in said) == (True, False)
