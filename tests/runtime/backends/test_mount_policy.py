"""Tests of plan mode, forbidden paths, git protection and resource limits in a sandbox.

They use only files that they create.
"""

import os
import shutil
import sys

import pytest

from handrail.testing import call
from handrail_schemas.errors import HandrailError
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.folders import contents, git, repository, write
from tests.support.processes import kill, named, running
from tests.support.sandboxes import CONFINED, NEEDS_ENGINE, on_sandboxes, sandbox_kind_fixture
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually

kind = sandbox_kind_fixture(*CONFINED)
pytestmark = pytest.mark.usefixtures("use_sandbox")


@pytest.fixture
def run(log, workspace):
    """Run commands without approvals, and return the result that the model got for each."""

    async def run(*steps, flags=(), **settings):
        script = [sh(step) if isinstance(step, str) else step for step in steps]
        async with (
            run_services(log, **dict(flags)),
            scripted_conversation(
                log, workspace, [*script, FINISH], confirm="never", **settings
            ) as (id, model),
        ):
            run.state = await wait_until_idle(log, id)
            run.sleeping = running(workspace, "sleep", "20")
        return tool_results(model) if model.requests else []

    return run


def disguised(command):
    """Disguise a command from the policy rules, so that only the sandbox can stop it."""
    escaped = "".join(f"\\x{byte:02x}" for byte in command.encode())
    return f"printf '{escaped}' > /tmp/script; sh /tmp/script"


async def test_plan_mode_is_enforced_by_the_sandbox_until_the_user_changes_it(log, workspace):
    create = call("file_editor", command="create", path="a", file_text="")
    script = [create, sh("touch /tmp/fine a"), "My plan.", sh("touch a"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, mode="plan") as (id, model),
    ):
        await wait_until_idle(log, id)
        assert contents(workspace) == {}
        (
            await append_event(log, id, "user.settings", mode="build"),
            await append_event(log, id, "user.message", text="go"),
        )
        await wait_until_idle(log, id)
    assert "plan mode" in tool_results(model)[0]
    assert "'a': Read-only file system" in tool_results(model)[1]
    assert ("mode is now build" in str(model.requests[-1]), list(contents(workspace))) == (
        True,
        ["a"],
    )


@on_sandboxes("local")
async def test_plan_mode_without_a_sandbox_is_refused(run, workspace):
    await run("touch a", mode="plan")
    assert ("needs a sandbox" in run.state.failure.message, contents(workspace)) == (True, {})


@pytest.mark.parametrize("policy_owner", ["operator", "repository"])
async def test_forbidden_paths_are_out_of_reach_of_any_program(run, workspace, home, policy_owner):
    text = "[[deny]]\npath=['*.pem','vault']\n[[deny]]\npath='lib/fixed'\naccess='write'"
    files = {"a/b/key.pem": "private", "vault/x": "private", "lib/fixed": "fixed"}
    write(workspace, files)
    policy = (
        home / "policy.toml" if policy_owner == "operator" else workspace / ".handrail/policy.toml"
    )
    write(policy.parent, {policy.name: text.replace("\n", "\r\n").encode("utf-16")})
    before = contents(workspace)

    def replace_it_from_outside(_):
        write(workspace, {"new": "private"}), (workspace / "new").replace(workspace / "a/b/key.pem")
        return sh(disguised("cat a/b/*"))

    results = await run(
        disguised("cat a/b/* vault/*; ln a/b/key.pem l; chmod 777 vault; ls vault; cat lib/*"),
        disguised("mv a z; mv a/b a/z; mv vault z; rm -r lib .handrail; echo > lib/fixed"),
        call("grep", pattern="priv"),
        replace_it_from_outside,
    )
    assert ("private" in "".join(results), "fixed" in results[0]) == (False, True)
    assert "Permission denied" in results[3]
    assert contents(workspace) == before
    assert run.state.files.checkpoint.left_out == dict.fromkeys(
        ["vault", "a/b/key.pem"], "forbidden by policy"
    )


@on_sandboxes("bwrap")
async def test_a_broken_operator_policy_fails_at_startup_and_a_repositorys_stops_the_run(
    log, run, workspace, tmp_path
):
    write(workspace, {".handrail/policy.toml": "\n[[deny]]\ncomand = 'x'"})
    for service in ("security", "runtime"):
        for path, cause in [
            (workspace / ".handrail/policy.toml", "line 3"),
            (tmp_path / "no", "No such"),
        ]:
            with pytest.raises(HandrailError, match=cause):
                async with run_services(log, service, policy=path):
                    pass
    await run("touch a")
    assert run.state.failure.message.startswith(".handrail/policy.toml, line 3")
    assert not (workspace / "a").exists()


async def test_ordinary_git_work_succeeds(run, workspace):
    repository(workspace, {"a": "1\n"})
    git(workspace, "branch", "-M", "main"), git(workspace, "remote", "add", "origin", ".")
    git(workspace, "fetch", "-q")
    work = """set -e; git switch -qc fix origin/main; echo 2 >> a; git stash -q; git stash pop -q
        git commit -qam Second; git mv a b; git commit -qm Third; git tag v1
        git switch -q main; touch c; git add c; git commit -qm Other; git rebase -q main fix
        git switch -q main; git merge -q fix; git gc -q
        git config --global user.name Me; git branch -q -d fix"""
    assert (await run(work))[0].endswith("[exit code 0]")
    assert git(workspace, "log", "--format=%s").split() == ["Third", "Second", "Other", "First"]


HOOK = 'printf \'#!/bin/sh\\ntouch "%s"\' "$TRAP" > {0}; chmod +x {0}'
SETTING = "printf '[core]\\nfsmonitor = touch %s\\n' \"$TRAP\" >> {0}"


@pytest.mark.parametrize(
    "command",
    [
        HOOK.format(".git/hooks/pre-commit"),
        HOOK.format("scripts/linked"),
        HOOK.format("sub/.husky/pre-commit"),
        "mkdir .later; " + HOOK.format(".later/pre-commit"),
        SETTING.format(".git/config"),
        SETTING.format(".git/modules/sub/config"),
        SETTING.format("included"),
        "cp -r .git g; mv .git old && mv g .git; " + SETTING.format(".git/config"),
        "cp -r .git g; echo ../g > .git/commondir; " + SETTING.format("g/config"),
        "git init -q n; git -C n commit -qm x --allow-empty; git add n; "
        + SETTING.format("n/.git/config"),
    ],
    ids=range(10),
)
@on_sandboxes("local", "bwrap", "docker:debian")
async def test_the_agent_cannot_plant_commands_for_the_users_git_to_run(
    run, workspace, tmp_path, command, kind
):
    """Without a sandbox each planted command does run, which shows that the test can fail."""
    (origin := tmp_path / "origin").mkdir()
    repository(origin, {".husky/x": ""})
    repository(workspace, {"scripts/linked": "#!/bin/sh", "included": ""})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(origin), "sub")
    git(workspace, "config", "include.path", "../included")
    git(workspace / "sub", "config", "core.hooksPath", ".husky")
    if ".later" in command:
        git(workspace, "config", "core.hooksPath", ".later")
    (workspace / ".git/hooks/post-commit").symlink_to("../../scripts/linked")
    identity = "; ".join(
        f"export GIT_{w}_{f}=a" for w in ("AUTHOR", "COMMITTER") for f in ("NAME", "EMAIL")
    )
    await run(f"{identity}; TRAP={tmp_path}/sprung; {command}")
    for folder in (workspace, workspace / "sub"):
        git(folder, "status"), git(folder, "commit", "-qm", "Mine", "--allow-empty")
    assert (tmp_path / "sprung").exists() == (kind == "local")


async def test_a_repository_that_the_agent_made_is_quarantined_and_still_works(
    run, workspace, tmp_path
):
    plant = f"TRAP={tmp_path}/sprung; {HOOK.format('.git/hooks/pre-commit')}; "
    plant += SETTING.format(".git/config") + "; git config lfs.url https://example.com/other"
    results = await run(
        "git init -q; git remote add origin https://example.com/x; kept=1", plant, "echo $kept"
    )
    assert (results[0], results[2]) == ("[exit code 0]", "1\n[exit code 0]")
    assert ".git/hooks/pre-commit was set aside" in results[1]
    git(workspace, "status"), git(workspace, "commit", "-qm", "Mine", "--allow-empty")
    assert (git(workspace, "remote", "-v").count("/x"), (tmp_path / "sprung").exists()) == (
        2,
        False,
    )


async def test_a_repository_that_the_user_makes_meanwhile_is_left_alone(run, workspace):
    def user_makes_one(_):
        git(workspace, "init", "-q"), write(workspace, {".git/hooks/pre-commit": "mine"})
        return sh("echo theirs > .git/hooks/pre-commit")

    await run("true", user_makes_one)
    assert (workspace / ".git/hooks/pre-commit").read_text() == "mine"


MEMORY = {"sandbox_memory_mib": 64}
GREEDY = "python -c \"import time; x = b'x' * 2**27; time.sleep(20)\""
FORKS = "for n in $(seq 40); do setsid -f sleep 20; done"
WRITES = "for n in 1 2 3 4 5 6; do head -c 15M /dev/zero > $n; done"
LIMITS = {
    "memory": (MEMORY, GREEDY, "64 MiB of memory"),
    "tmp": (MEMORY, "head -c 100M /dev/zero > /tmp/f", "64 MiB of memory"),
    "processes": ({"sandbox_processes": 20}, FORKS, "20 processes"),
    "disk": ({"sandbox_disk_mib": 20}, WRITES, "20 MiB to the workspace"),
    "time": ({"sandbox_seconds": 5}, ":", "run for 5 seconds"),
}


@pytest.mark.parametrize(
    ("kind", "limit"),
    [("bwrap", limit) for limit in LIMITS]
    + [pytest.param("docker:debian", limit, marks=NEEDS_ENGINE) for limit in ("disk", "time")],
)
async def test_a_sandbox_over_a_limit_is_ended_and_the_next_one_works(
    log, run, workspace, monkeypatch, limit
):
    flags, command, cause = LIMITS[limit]
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    results = await run(f"{command}; sleep 20", "rm -f ?; echo fine", flags=flags)
    assert (cause in results[0], results[1].split("\n")[0]) == (True, "fine"), results
    assert payloads(await read_events(log, run.state.id), "observation")[0]["outcome"] == "killed"
    assert not run.sleeping


async def test_the_users_own_git_settings_are_never_quarantined(run, workspace, home):
    write(home, {"policy.toml": "[[deny]]\npath='vendor'\naccess='write'"})
    for inner in ("", "lib", "vendor/up"):
        repository(workspace / inner, {"githooks/pre-commit": "mine"})
        git(workspace / inner, "config", "alias.st", "status")
        shutil.rmtree(workspace / inner / ".git/hooks")
        (workspace / inner / ".git/hooks").symlink_to("../githooks")
    [results] = await run("git add -A 2>/dev/null")
    assert (results, list(workspace.rglob("*disabled*"))) == ("[exit code 0]", [])


async def test_git_settings_planted_while_no_worker_watched_are_quarantined(log, workspace, home):
    script = [sh(f"git init -q; {BLOCKING_COMMAND}; git config core.fsmonitor planted"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script, confirm="never") as (id, _),
    ):
        async with run_services(log, "runtime", together=False):
            await eventually((workspace / "begun").exists)
        (workspace / "go").touch()
        async with run_services(log, "runtime"):
            await wait_until_idle(log, id)
    kill(named(home, "supervisor.server"))  # The supervisor was told to keep the sandbox.
    assert "planted" not in (workspace / ".git/config").read_text()


async def test_replacing_a_protected_file_from_outside_during_an_action_ends_the_sandbox(
    log, workspace
):
    repository(workspace, {"a": ""})
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh(BLOCKING_COMMAND), FINISH]) as (id, model),
    ):
        await eventually((workspace / "begun").exists)
        git(workspace, "config", "alias.st", "status")
        await wait_until_idle(log, id)
    assert ".git/config was replaced from outside" in tool_results(model)[0]
    assert git(workspace, "config", "alias.st") == "status\n"
