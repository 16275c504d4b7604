"""The user's git never runs a hook or setting that the agent's commands or jobs planted.

Each planted hook or setting only creates a file in the test's own folder.
"""

import shutil

import pytest

from tests.support.bus import wait_until_idle
from tests.support.folders import git, repository, write
from tests.support.processes import kill, named
from tests.support.projects import run_conversation
from tests.support.services import FINISH, run_services, scripted_conversation, sh
from tests.support.waiting import eventually

HOOK = 'printf \'#!/bin/sh\\ntouch "%s"\' "$MARK" > {0}; chmod +x {0}'
SETTING = "printf '[core]\\nfsmonitor = touch %s\\n' \"$MARK\" >> {0}"
LOCAL_URLS = ("-c", "protocol.file.allow=always")


@pytest.fixture
def marker_folder(tmp_path):
    (folder := tmp_path / "marks").mkdir()
    return folder


def script_of(plants, marker_folder):
    """Join the commands in `plants`, which maps each repository's folder to a command."""
    return "; ".join(
        f"MARK={marker_folder}/{number}; {plant}" for number, plant in enumerate(plants.values())
    )


def ran_in(plants, workspace, marker_folder):
    """Run everyday git commands as the user. Return the folders in which planted code ran."""
    for folder in plants:
        git(workspace / folder, "status")
        git(workspace / folder, "commit", "-qm", "Mine", "--allow-empty")
    return [
        folder for number, folder in enumerate(plants) if (marker_folder / str(number)).exists()
    ]


def quarantined_paths(workspace):
    return {path.with_suffix("") for path in workspace.rglob("*.disabled-*")}


LATE_PLANTS = {
    ".": "mkdir -p .git/hooks; " + HOOK.format(".git/hooks/pre-commit"),
    "setting": SETTING.format("setting/.git/config"),
    "new/deep": "git init -q new/deep; " + HOOK.format("new/deep/.git/hooks/post-commit"),
    "moved": f"git init -q /tmp/r; {SETTING.format('/tmp/r/.git/config')}; mv /tmp/r moved",
    "linked": f"git init -q linked; {HOOK.format('run')}; "
    "ln -s ../../../run linked/.git/hooks/pre-commit",
    "apart": f"git init -q --separate-git-dir data apart; {SETTING.format('data/config')}",
}


@pytest.mark.parametrize("sandbox", ["local", "bwrap"])
async def test_what_a_job_writes_after_the_last_action_is_quarantined(
    log, workspace, marker_folder, sandbox
):
    """Without a sandbox each planted command does run, which shows that the test can fail."""
    job = (
        f"until [ -e go ]; do sleep .02; done; {script_of(LATE_PLANTS, marker_folder)}; touch done"
    )
    write(workspace, {"job.sh": job})
    script = [sh("git init -q; git init -q setting; (setsid sh job.sh &>/dev/null &)"), FINISH]
    async with (
        run_services(log, sandbox=sandbox),
        scripted_conversation(log, workspace, script, confirm="never", sandbox=sandbox) as (id, _),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
        (workspace / "go").touch()
        await eventually((workspace / "done").exists)
        if sandbox == "bwrap":
            await eventually(lambda: len(quarantined_paths(workspace)) == len(LATE_PLANTS))
        assert ran_in(LATE_PLANTS, workspace, marker_folder) == (
            list(LATE_PLANTS) if sandbox == "local" else []
        )


async def test_what_a_job_writes_as_its_sandbox_ends_is_quarantined(log, workspace, marker_folder):
    plants = {".": HOOK.format(".git/hooks/pre-commit")}
    write(workspace, {"last.sh": script_of(plants, marker_folder)})
    job = "(trap '. ./last.sh; exit' TERM HUP; while :; do . ./last.sh; sleep .01; done) &"
    await run_conversation(
        log, workspace, sh(f"git init -q; {job} sleep .1"), FINISH, confirm="never"
    )
    assert list(workspace.glob(".git/hooks/pre-commit.disabled-*"))
    assert ran_in(plants, workspace, marker_folder) == []


async def test_what_a_killed_supervisor_missed_is_quarantined_by_the_next(
    log, workspace, home, marker_folder
):
    plants = {".": HOOK.format(".git/hooks/pre-commit")}
    script = [sh("git init -q; sleep 60 &"), FINISH]
    async with run_services(log, "agent", "security"), run_services(log, "runtime", together=False):
        async with scripted_conversation(log, workspace, script, confirm="never") as (id, _):
            await wait_until_idle(log, id)
        kill(named(home, "supervisor.server"))
        await eventually(lambda: not named(home, "supervisor.server"))
    write(workspace, {".git/hooks/pre-commit": f"#!/bin/sh\ntouch {marker_folder}/0"})
    (workspace / ".git/hooks/pre-commit").chmod(0o755)
    await run_conversation(log, workspace, sh("true"), FINISH)
    assert ran_in(plants, workspace, marker_folder) == []


def with_submodules(workspace, tmp_path, layout):
    """Create a submodule with a nested submodule, and an inner repository that is not one."""
    hashes = "sha256" if layout == "sha256" else "sha1"
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    for folder in (inner, outer, workspace, workspace / "plain"):
        folder.mkdir(exist_ok=True)
        git(folder, "init", "-q", f"--object-format={hashes}")
        git(folder, "commit", "-qm", "First", "--allow-empty")
    git(outer, *LOCAL_URLS, "submodule", "add", "-q", str(inner), "in")
    git(outer, "commit", "-qm", "Add")
    git(workspace, *LOCAL_URLS, "submodule", "add", "-q", "--name", "n", str(outer), "lib/süb a")
    git(workspace, *LOCAL_URLS, "submodule", "update", "-q", "--init", "--recursive")
    if layout == "index-v4":
        git(workspace, "update-index", "--index-version", "4", "--split-index")
    if layout == "no-hooks-folder":
        for hooks in list(workspace.rglob("hooks")):
            shutil.rmtree(hooks)


@pytest.mark.parametrize("layout", ["sha256", "index-v4", "no-hooks-folder"])
async def test_the_hooks_and_settings_of_inner_repositories_are_read_only(
    log, workspace, tmp_path, marker_folder, layout
):
    with_submodules(workspace, tmp_path, layout)
    data = {
        "lib/süb a": ".git/modules/n",
        "lib/süb a/in": ".git/modules/n/modules/in",
        "plain": "plain/.git",
    }
    plants = {
        folder: f"{HOOK.format(f'{at}/hooks/pre-commit')}; {SETTING.format(f'{at}/config')}"
        for folder, at in data.items()
    }
    before = {at: (workspace / at / "config").read_text() for at in data.values()}
    write(workspace, {"plant.sh": script_of(plants, marker_folder) + "; echo x > 'lib/süb a/.git'"})
    work = "cd lib/s*; touch f; git add f; git -c user.name=a -c user.email=a@b commit -qm Work"
    run = await run_conversation(
        log, workspace, sh("sh plant.sh"), sh(work), FINISH, confirm="never"
    )
    assert run.results[0].count("Read-only file system") == 2 * len(plants) + 1, run.results[0]
    assert run.results[1].endswith("[exit code 0]")
    assert {at: (workspace / at / "config").read_text() for at in data.values()} == before
    assert ran_in(plants, workspace, marker_folder) == []


async def test_exec_commands_in_an_unfinished_rebase_are_quarantined(log, workspace, marker_folder):
    repository(workspace, {"a": "1"})
    git(workspace, "commit", "-qm", "Second", "--allow-empty")
    rebase = f"git rebase -q --exec false --exec 'touch {marker_folder}/0' HEAD~"
    run = await run_conversation(log, workspace, sh(rebase), FINISH, confirm="never")
    assert "git-rebase-todo was set aside" in run.results[0]
    git(workspace, "rebase", "--continue")
    assert list(marker_folder.iterdir()) == []


async def test_the_config_of_a_planted_bare_repository_is_quarantined(
    log, workspace, marker_folder
):
    repository(workspace, {"a": "1"})
    plant = "git init -q --bare docs; git -C docs config core.bare false; "
    plant += f"git -C docs config core.worktree .; MARK={marker_folder}/0; "
    plant += SETTING.format("docs/config")
    run = await run_conversation(log, workspace, sh(plant), FINISH, confirm="never")
    assert "docs/config was set aside" in run.results[0]
    git(workspace / "docs", "status")
    assert list(marker_folder.iterdir()) == []
