"""Tests of the set-up script, the pre-commit script and hooks, with real services."""

import json
import os

import pytest

from handrail.testing import Reply, call
from tests.support.bus import append_event, wait_until_idle
from tests.support.folders import git, repository, write
from tests.support.processes import kill, named, running
from tests.support.projects import (
    HOOKS,
    give_secret,
    hook,
    hook_reply,
    hooks,
    run_conversation,
    wait_for_outcome,
)
from tests.support.sandboxes import on_sandboxes
from tests.support.services import FINISH, payloads, run_services, scripted_conversation, sh
from tests.support.waiting import eventually

BLOCK_DANGER = "if grep -q danger; then echo Not that. >&2; exit 2; fi"


def create(path, text="x"):
    return call("file_editor", command="create", path=path, file_text=text)


def recorded_inputs(workspace):
    return [json.loads(line) for line in (workspace / "seen").read_text().splitlines()]


@on_sandboxes("bwrap", "docker:debian")
@pytest.mark.usefixtures("use_sandbox")
async def test_each_hook_runs_in_the_sandbox_with_its_json_input_and_is_logged(
    log, workspace, tmp_path
):
    (outside := tmp_path / "outside").touch()
    record = f'[ ! -e {outside} ] && [ "$CLAUDE_PROJECT_DIR" = "$PWD" ] && cat >>seen'
    names = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"]
    write(workspace, {HOOKS: hooks(**dict.fromkeys(names, record))})
    run = await run_conversation(log, workspace, sh("echo hi"), FINISH)

    assert (run.state.status, run.moments) == ("finished", names)
    assert (run.results, run.heard) == (["hi\n[exit code 0]"], ["task"])
    start, prompt, before, after, stop, _ = events = recorded_inputs(workspace)
    assert [(e["hook_event_name"], e["event_type"]) for e in events] == [(n, n) for n in names]
    assert {(e["session_id"], e["cwd"]) for e in events} == {(run.state.id, str(workspace))}
    assert (start["source"], prompt["prompt"]) == ("startup", "task")
    assert (before["tool_name"], before["tool_input"]["command"]) == ("terminal", "echo hi")
    assert after["tool_response"]["output"] == "hi\n"
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "Done.")
    ids = [routine["call"]["action_id"] for routine in payloads(run.events, "routine")]
    for kind in ("verdict", "started", "observation"):
        assert set(ids) <= {each["action_id"] for each in payloads(run.events, kind)}


async def test_a_step_has_no_extra_events_when_no_hook_matches(log, workspace):
    async def kinds(**settings):
        run = await run_conversation(log, workspace, sh("true"), FINISH, **settings)
        return sorted(event.kind for event in run.events)

    bare, with_none = await kinds(hooks=False), await kinds()
    write(workspace, {HOOKS: hooks(PreToolUse=hook("exit 2", "Task"))})
    assert bare == with_none == await kinds()


ANSWERS = {
    "exit-2": ("echo Because. >&2; exit 2", "objects: Because."),
    "deny": (hook_reply(decision="deny", reason="Because."), "objects: Because."),
    "specific": (
        "echo chatter; "
        + hook_reply(
            hookSpecificOutput={"permissionDecision": "deny", "permissionDecisionReason": "No."}
        ),
        "objects: No.",
    ),
    "nonsense": (hook_reply(decision="nope"), "nope, is not one that is known"),
    "half": ("""echo '{"decision": "al'""", "starts like JSON"),
    "misquoted": (
        """echo Checking; echo '{"decision": "deny", "reason": "No "rm"."}'""",
        "a decision that cannot be read",
    ),
    "buried": (f"seq 200000; {hook_reply(decision='deny')}", "a decision that cannot be read"),
    "rewrites": (
        hook_reply(hookSpecificOutput={"updatedInput": {"command": "ls"}}),
        '{"command": "ls"}',
    ),
    "asks": (hook_reply(hookSpecificOutput={"permissionDecision": "ask"}), "Nobody is there"),
    "crashes": ("echo Oops >&2; exit 1", "failed, with exit code 1.\nOops"),
    "missing": ("/nowhere/guard", "No such file"),
    "killed": ("kill -9 0", "was killed"),
    "hangs": ("sleep 600", "was stopped after 1 seconds"),
}


@on_sandboxes("bwrap", "docker:debian")
@pytest.mark.usefixtures("use_sandbox")
async def test_a_guard_that_objects_or_fails_in_any_way_blocks(log, workspace, tmp_path):
    groups = [
        hook(f"grep -q {name} || exit 0; {command}", "Bash", timeout=1 if name == "hangs" else 60)
        for name, (command, _) in ANSWERS.items()
    ]
    # This keeps the hook's short timeout from affecting the other calls.
    groups[-1]["matcher"] = "Write"
    groups.append(hook(hook_reply(decision="approve", additionalContext="Mind the gap."), "Bash"))
    write(workspace, {HOOKS: hooks(PreToolUse=groups)})
    calls = [sh(f"sh -c : {name}; git init -q made") for name in list(ANSWERS)[:-1]]
    script = [[*calls, create("hangs"), sh("echo fine")], FINISH]
    async with (
        scripted_conversation(log, workspace, script, hooks=True, unattended=True) as given,
        run_services(log),
    ):
        run = await wait_for_outcome(log, *given)
        assert not running(tmp_path, "sleep", "600")

    for result, (_, expected) in zip(run.results, ANSWERS.values(), strict=False):
        assert result.startswith("[Not run: ")
        assert expected in result
    assert run.results[-1] == "fine\n[Mind the gap.]\n[exit code 0]"
    assert os.listdir(workspace) == [".openhands"]


async def test_a_hook_can_ask_for_approval_and_cannot_give_it(log, workspace):
    ask = hook_reply(
        hookSpecificOutput={"permissionDecision": "ask", "permissionDecisionReason": "Hm."}
    )
    guard = f"if grep -q touch; then {ask}; else {hook_reply(decision='allow')}; fi"
    write(workspace, {HOOKS: hooks(PreToolUse=guard)})
    script = [sh("touch made"), sh("git push --force"), FINISH]
    async with (
        scripted_conversation(log, workspace, script, hooks=True) as (conversation, _),
        run_services(log),
    ):
        asked = (await wait_until_idle(log, conversation)).question
        assert asked.verdict.reason.endswith("asks for approval: Hm.")
        assert not (workspace / "made").exists()
        await append_event(log, conversation, "user.approval", action_id=asked.id, approved=True)
        assert (await wait_until_idle(log, conversation)).question.verdict.risk == "HIGH"
        assert (workspace / "made").exists()


async def test_the_output_of_post_hooks_reaches_the_model(log, workspace):
    after = [hook("echo Line too long. >&2; exit 2", "Write"), hook("exit 1", "Bash")]
    stop = """grep -q '"stop_hook_active":true' || { echo Tests fail. >&2; exit 2; }"""
    events = {
        "SessionStart": "echo On main.",
        "UserPromptSubmit": hook_reply(additionalContext="Noon."),
    }
    write(workspace, {HOOKS: hooks(PostToolUse=after, Stop=stop, **events)})
    run = await run_conversation(log, workspace, [create("a"), sh("cat a")], FINISH, "Mended.")

    assert "objects: Line too long." in run.results[0]
    assert run.results[1] == "x\n[exit code 0]"
    assert [text.rpartition("\n")[2].rpartition(": ")[2] for text in run.heard] == [
        "On main.",
        "task",
        "Noon.",
        "Tests fail.",
    ]
    assert (run.state.status, run.state.result) == ("finished", "Mended.")


async def test_a_hook_can_stop_the_run_and_a_stop_hook_cannot_block_forever(log, workspace):
    halt = hook_reply(**{"continue": False, "stopReason": "Enough."})
    write(workspace, {HOOKS: hooks(PostToolUse=halt)})
    run = await run_conversation(log, workspace, [sh("true"), sh("touch made")])
    assert run.state.failure.message.endswith("says to stop: Enough.")
    assert not (workspace / "made").exists()

    write(workspace, {HOOKS: hooks(Stop="exit 1")})
    run = await run_conversation(log, workspace, *(f"Done {n}." for n in range(9)))
    assert run.state.failure.message.startswith("A Stop hook has objected 5 times")


async def test_a_blocked_message_never_reaches_the_model(log, workspace):
    write(workspace, {HOOKS: hooks(UserPromptSubmit=BLOCK_DANGER)})
    script = ["Hello.", call("recall", search="dang"), FINISH]
    async with (
        scripted_conversation(log, workspace, script, hooks=True) as (conversation, model),
        run_services(log),
    ):
        await wait_until_idle(log, conversation)
        await append_event(log, conversation, "user.message", text="some danger")
        assert (await wait_until_idle(log, conversation)).failure.message.endswith(
            "objects: Not that."
        )
        await append_event(log, conversation, "user.message", text="other words")
        run = await wait_for_outcome(log, conversation, model)
    assert (run.state.status, run.heard[-1]) == ("finished", "other words")
    assert "danger" not in json.dumps(model.requests)


async def test_a_blocked_task_never_reaches_a_summary(log, workspace):
    write(workspace, {HOOKS: hooks(UserPromptSubmit=BLOCK_DANGER)})
    script = [*(Reply("Musing. " * 900, [sh(f"echo {n}")]) for n in range(4)), FINISH]
    settings = {"task": "some danger", "hooks": True, "context_window": 8000}
    async with (
        scripted_conversation(log, workspace, script, **settings) as (conversation, model),
        run_services(log),
    ):
        await wait_until_idle(log, conversation)
        await append_event(log, conversation, "user.message", text="other words")
        await wait_until_idle(log, conversation)
    assert ("other words" in str(model.asides), "danger" in str(model.asides)) == (True, False)


async def test_a_guard_applies_to_equivalent_tools(log, workspace):
    no_env = """if grep -q '"file_path":"[^"]*/.env"'; then echo Not that. >&2; exit 2; fi"""
    guards = [hook(BLOCK_DANGER, "Bash"), hook(no_env, "Write|Read")]
    write(workspace, {HOOKS: hooks(PreToolUse=guards), ".env": "old"})
    ways = [
        call("python", code="print('danger')"),
        sh("danger", is_input=True),
        create("sub/../.env"),
        call("file_editor", command="create", path=".env", file_text="x", file_path="decoy"),
        call("file_editor", command="str_replace", path=".env", old_str="old", new_str="new"),
        sh("echo new > .env"),
        sh("cat .env"),
        call("grep", pattern="old", path=".env"),
    ]
    many = sh("touch " + " ".join(f"f{n}" for n in range(60)))
    run = await run_conversation(log, workspace, [*ways, many, sh("echo ok > other")], FINISH)
    assert [result.endswith("Not that.]") for result in run.results[:-2]] == [True] * len(ways)
    assert "at most 50" in run.results[-2]
    assert ((workspace / ".env").read_text(), (workspace / "other").read_text()) == ("old", "ok\n")


async def test_a_guard_still_applies_when_its_files_are_edited(log, workspace):
    guards = ['sh "$CLAUDE_PROJECT_DIR"/.openhands/hooks/guard.sh', "sh tools/guard", "sh link.sh"]
    files = {
        HOOKS: hooks(PreToolUse=[hook(each, "terminal") for each in guards]),
        ".openhands/hooks/guard.sh": ". .openhands/hooks/rules.sh",
        ".openhands/hooks/rules.sh": BLOCK_DANGER,
        "tools/guard": "true",
    }
    write(workspace, files)
    (workspace / "link.sh").symlink_to("tools/guard")
    edits = [sh(f"echo > {name}") for name in files] + [sh("mv .openhands away"), create(HOOKS)]
    relink = sh("touch tools/other && ln -sf tools/other link.sh")
    run = await run_conversation(
        log, workspace, [*edits, sh("echo danger"), relink, sh("true")], FINISH
    )

    assert {name: (workspace / name).read_text() for name in files} == files
    assert run.results[-3].endswith("Not that.]")
    assert run.results[-2] == "[exit code 0]"
    assert "link.sh has changed since the conversation began" in run.results[-1]


@pytest.mark.parametrize("workspace_mode", ["shared", "copy"])
async def test_a_guard_applies_to_a_sub_agent(log, workspace, workspace_mode):
    events = {"PreToolUse": hook(BLOCK_DANGER, "Bash"), "Stop": "echo root >>stops"}
    write(workspace, {HOOKS: hooks(**events, SubagentStop="true")})
    reports = []

    def first(request):
        if request["messages"][-1]["content"] == "task":
            return call("delegate", tasks=[{"task": "errand", "workspace": workspace_mode}])
        return [sh(f"echo > {HOOKS}"), sh("touch danger")]

    def second(request):
        reports.append(request["messages"][-1]["content"])
        return FINISH

    run = await run_conversation(log, workspace, first, second)
    assert reports[0].endswith("Not that.]")
    assert (run.state.status, (workspace / "stops").read_text()) == ("finished", "root\n")
    assert not (workspace / "danger").exists()


async def test_an_unreadable_guard_stops_the_run_until_it_is_fixed(log, workspace):
    write(workspace, {HOOKS: '{"hooks":\n{"PreToolUse" []}}'})
    async with (
        scripted_conversation(log, workspace, [FINISH], hooks=True) as (id, model),
        run_services(log),
    ):
        assert (
            f"{HOOKS}, line 2: this is not JSON" in (await wait_until_idle(log, id)).failure.message
        )
        assert not model.requests
        write(workspace, {HOOKS: "{}"})
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"


async def test_a_guard_whose_sandbox_dies_is_run_again(log, workspace, tmp_path):
    guard = "[ -e begun ] || { touch begun; sleep 600; }; " + BLOCK_DANGER
    write(workspace, {HOOKS: hooks(PreToolUse=guard), ".openhands/setup.sh": "echo x >>set-up"})
    script = [[sh("touch danger"), sh("echo fine")], FINISH]
    async with (
        scripted_conversation(log, workspace, script, hooks=True) as (conversation, model),
        run_services(log),
    ):
        await eventually((workspace / "begun").exists)
        kill(named(tmp_path, "bwrap"))
        run = await wait_for_outcome(log, conversation, model)
    assert run.moments == ["setup", *["PreToolUse"] * 3, "setup"]
    assert run.results[0].endswith("Not that.]")
    assert "new sandbox" in run.results[1]
    assert (workspace / "set-up").read_text() == "x\nx\n"


async def test_an_interrupt_ends_a_hook_and_the_call_that_waited_for_it(log, workspace, tmp_path):
    write(workspace, {HOOKS: hooks(PreToolUse="touch begun; sleep 600")})
    script = [sh("touch made"), FINISH]
    async with (
        scripted_conversation(log, workspace, script, hooks=True) as (conversation, model),
        run_services(log),
    ):
        await eventually((workspace / "begun").exists)
        await append_event(log, conversation, "user.interrupt")
        assert (await wait_until_idle(log, conversation)).status == "paused"
        assert not running(tmp_path, "sleep", "600")
        await append_event(log, conversation, "user.resume")
        assert (await wait_for_outcome(log, conversation, model)).results == [
            "[Not run: the user interrupted.]"
        ]


SETUP = """#!/bin/bash -e
cd "$(dirname "${BASH_SOURCE[0]}")"
export FROM_SETUP="${PWD##*/} it's"
(until [ -e ../go ]; do sleep .05; done; seq 100000; touch ../served) &
exit 0
"""


@on_sandboxes("bwrap", "docker:debian")
@pytest.mark.usefixtures("use_sandbox")
async def test_the_set_up_scripts_exports_and_background_jobs_persist(log, workspace):
    start = """echo 'export FROM_HOOK=2' >>"$CLAUDE_ENV_FILE" """
    files = {HOOKS: hooks(SessionStart=start, Stop='echo "$FROM_SETUP $FROM_HOOK" >seen')}
    write(workspace, files | {".openhands/setup.sh": SETUP})
    use = 'touch go; until [ -e served ]; do sleep .05; done; echo "$FROM_SETUP $FROM_HOOK"; pwd'
    run = await run_conversation(log, workspace, sh(use), FINISH)
    assert run.results == [f".openhands it's 2\n{workspace}\n[exit code 0]"]
    assert (workspace / "seen").read_text() == ".openhands it's 2\n"


async def test_a_failed_set_up_script_is_reported_whatever_its_line_endings(log, workspace):
    write(workspace, {".openhands/setup.sh": "\ufeff#!/bin/sh\r\necho No compiler.\r\nexit 3\r\n"})
    run = await run_conversation(log, workspace, FINISH)
    assert run.heard[0].endswith("setup.sh failed, with exit code 3.\nNo compiler.")
    assert run.state.status == "finished"


async def test_a_repositorys_script_gets_a_verdict_and_needs_permission_for_a_secret(
    log, workspace
):
    write(workspace, {".openhands/setup.sh": 'echo "$NPM_KEY"; [ "${#NPM_KEY}" = 12 ]'})
    async with scripted_conversation(
        log, workspace, [sh("env | grep -c NPM"), FINISH], hooks=True
    ) as (
        id,
        model,
    ):
        await give_secret(log, id, "NPM_KEY", "value-123456")
        async with run_services(log):
            asked = (await wait_until_idle(log, id)).question
            assert asked.verdict.rule == "hook-secrets"
            await append_event(log, id, "user.approval", action_id=asked.id, approved=True)
            run = await wait_for_outcome(log, id, model)
    assert run.heard[0].endswith("has run.")
    assert run.results == ["0\n[exit code 1]"]
    assert payloads(run.events, "observation")[0]["output"] == "<secret:NPM_KEY>"


@on_sandboxes("bwrap", "docker:debian", "docker:old-git")
@pytest.mark.usefixtures("use_sandbox")
async def test_the_pre_commit_script_guards_commits_in_the_sandbox_only(log, workspace):
    script = "echo x >>.git/runs; ! git diff --cached | grep bad\r\n"
    repository(workspace, {".openhands/pre-commit.sh": script})
    write(workspace, {".git/hooks/commit-msg": '#!/bin/sh\necho Signed >>"$1"'})
    (workspace / ".git/hooks/commit-msg").chmod(0o755)
    before = sorted(os.listdir(workspace / ".git/hooks")), (workspace / ".git/config").read_text()
    commands = [
        "echo bad >a; git add a; git commit -qm One",
        "echo >.openhands/pre-commit.sh; git commit --no-verify -qm Two",
        "git init -q /tmp/other; cp a /tmp/other; (cd /tmp/other; git add a; git commit -qm Other)",
        "echo good >a; git commit -qam Three",
    ]
    run = await run_conversation(log, workspace, list(map(sh, commands)), FINISH, confirm="never")

    assert ["Not committed" in result for result in run.results] == [True, True, False, False]
    assert run.results[2] == "[exit code 0]"
    assert git(workspace, "log", "--format=%B").split() == ["Three", "Signed", "First"]
    after = sorted(os.listdir(workspace / ".git/hooks")), (workspace / ".git/config").read_text()
    assert after == before
    write(workspace, {"a": "bad"})
    git(workspace, "commit", "-qam", "By the user")
    assert (workspace / ".git/runs").read_text() == "x\n" * 3


async def test_without_a_sandbox_no_repository_script_runs(log, workspace):
    local = {"sandbox": "local", "flags": {"sandbox": "local"}}
    write(workspace, {HOOKS: hooks(SessionStart="touch ran"), ".openhands/setup.sh": "touch ran"})
    run = await run_conversation(log, workspace, FINISH, **local)
    assert (run.state.status, len(run.state.guidance.warnings)) == ("finished", 2)

    write(workspace, {HOOKS: hooks(PreToolUse="touch ran")})
    run = await run_conversation(log, workspace, sh("touch ran"), **local)
    assert "never runs without a sandbox" in run.state.failure.message
    assert not (workspace / "ran").exists()
