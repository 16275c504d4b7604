"""Tests of sub-agents, with real services. The root's task is "task". A child's is its name."""

import re

import pytest

from handrail._launch.storage import keys
from handrail._settings import load
from handrail.testing import Fault, call
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from handrail_schemas.fold.summary import summarize
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.folders import repository, write
from tests.support.processes import running
from tests.support.services import (
    FINISH,
    blocking_call,
    delegate,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results_for,
)
from tests.support.waiting import eventually


def report(text):
    return call("finish", message=text)


def wait_until_begun(workspace, *names):
    return eventually(lambda: all((workspace / f"{name}.begun").exists() for name in names))


async def descendants(log, id):
    """Return the state of every descendant, with each parent before its children."""
    found = []
    for child in (await ConversationStore(log).load(id)).children:
        found += [await ConversationStore(log).load(child), *await descendants(log, child)]
    return found


def take_changes_step(which):
    def step(request):
        named = re.findall(r"Sub-agent (\w+)", str(request["messages"][2:]))
        return call("take_changes", conversation=named[which])

    return step


async def test_sub_agents_run_concurrently_and_one_failure_does_not_affect_the_others(
    log, workspace
):
    script = {
        "task": [delegate("ann", "bob", "cid"), FINISH],
        "ann": [blocking_call("ann"), report("Ann is done.")],
        "bob": [blocking_call("bob"), Fault(401)],
        "cid": [blocking_call("cid"), "Cid is done."],
    }
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_begun(workspace, "ann", "bob", "cid")
        (workspace / "go").touch()
        state = await wait_until_idle(log, id)
    parts = r"\(general\) finished\nAnn is done.*failed\n.*needs a key.*finished\nCid is done"
    assert (state.status, bool(re.search(parts, tool_results_for(model, "task")[0], re.S))) == (
        "finished",
        True,
    )
    children = await descendants(log, id)
    assert {summarize(child).parent for child in children} == {id}
    own = sum(event.cost.tokens for event in await read_events(log, id) if event.cost)
    assert state.cost.tokens == own + sum(child.cost.tokens for child in children)
    assert "diff" not in tool_results_for(model, "task")[0]


async def test_an_approval_two_levels_down_shows_on_the_root(log, workspace):
    script = {
        "task": [delegate("child"), FINISH],
        "child": [delegate("leaf"), FINISH],
        "leaf": [
            sh("touch yes", security_risk="HIGH"),
            sh("touch no", security_risk="HIGH"),
            FINISH,
        ],
    }
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        for approved, command in [(True, "touch yes"), (False, "touch no")]:
            [asked] = summarize(await wait_until_idle(log, id)).pending
            leaf = (await descendants(log, id))[-1]
            assert (asked.arguments["command"], asked.conversation) == (command, leaf.id)
            answer = {"action_id": asked.action_id, "approved": approved, "reason": "Not that."}
            await append_event(log, id, "user.approval", **answer)
        assert (await wait_until_idle(log, id)).status == "finished"
    assert [path.name for path in workspace.iterdir()] == ["yes"]
    assert "rejected it. Not that." in tool_results_for(model, "leaf")[1]


async def test_cancelling_the_root_reaches_every_child(log, workspace):
    script = {
        "task": [delegate("child", "ann"), FINISH],
        "child": [delegate("bob", "asker")],
        "asker": [sh("touch never", security_risk="HIGH")],
        "ann": [sh("touch ann.begun; sleep 601")],
        "bob": [sh("touch bob.begun; sleep 601")],
    }
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_begun(workspace, "ann", "bob")
        await wait_for_state(log, id, lambda state: state.pending)
        await append_event(log, id, "user.interrupt")
        assert (await wait_until_idle(log, id)).pending == []
        assert [child.phase for child in await descendants(log, id)] == ["interrupted"] * 4
        assert not running(workspace, "sleep", "601")
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"
    assert tool_results_for(model, "task")[0].count("was interrupted") == 2


async def test_pause_resume_and_new_settings_propagate_to_sub_agents(log, workspace):
    script = {
        "task": [delegate("ann"), FINISH],
        "ann": [blocking_call("ann"), sh("touch after"), FINISH],
    }
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_begun(workspace, "ann")
        await append_event(log, id, "user.pause")
        [child] = (await wait_for_state(log, id, lambda state: state.children)).children
        await wait_for_state(log, child, lambda state: state.phase == "paused")
        assert not (await ConversationStore(log).load(id)).is_idle
        (workspace / "go").touch()
        assert (await wait_until_idle(log, id)).subagents.reports[child].status == "paused"
        await append_event(log, id, "user.settings", mode="plan")
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"
    assert (len(tool_results_for(model, "ann")), (workspace / "after").exists()) == (2, False)


async def test_a_message_to_the_parent_reaches_it_while_its_children_work(log, workspace):
    script = {"task": [delegate("ann"), FINISH], "ann": [blocking_call("ann"), FINISH]}
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_begun(workspace, "ann")
        await append_event(log, id, "user.message", text="And the docs.")
        (workspace / "go").touch()
        await wait_until_idle(log, id)
    assert model.requests[-1]["messages"][-1]["content"] == "And the docs."


@pytest.mark.parametrize("sandbox", ["bwrap", "local"])
async def test_the_diff_of_a_sub_agents_copy_is_applied_atomically(log, workspace, sandbox):
    repository(workspace, {"a": "1\n"})
    script = {
        "task": [
            delegate("ann", "bob", workspace="copy"),
            sh("cat a"),
            take_changes_step(0),
            take_changes_step(1),
            FINISH,
        ],
        "ann": [sh("echo ann > a; printf '\\0\\1' > 'bin ary'"), FINISH],
        "bob": [sh("echo bob > a; touch b"), FINISH],
    }
    async with (
        run_services(log, sandbox=sandbox),
        scripted_conversation(log, workspace, script, sandbox=sandbox) as (id, model),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    reports, before, _, clash = tool_results_for(model, "task")
    assert ("+ann" in reports, "+bob" in reports, before[:2]) == (True, True, "1\n")
    assert "The changes were not taken" in clash
    files = {path.name: path.read_bytes() for path in workspace.iterdir() if path.is_file()}
    assert files == {"a": b"ann\n", "bin ary": b"\0\1"}


async def test_a_child_has_no_permission_that_its_parent_lacks(log, workspace):
    writer = "---\ndescription: Writes\ntools: Bash, grep, delegate\n---\nYou write verse."
    write(workspace, {".agents/agents/poet.md": writer})
    script = {
        "task": [delegate("ann", agent="Poet"), delegate("bob", agent="explore"), FINISH],
        "ann": [[call("grep", pattern="x"), sh("touch ann")], FINISH],
        "bob": [sh("touch bob"), FINISH],
    }
    settings = {"guidance": True, "tools": ["terminal", "delegate", "glob"]}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    first = next(each for each in model.requests if each["messages"][1]["content"] == "ann")
    assert [tool["function"]["name"] for tool in first["tools"]] == [
        "terminal",
        "delegate",
        "finish",
    ]
    assert "You write verse." in first["messages"][0]["content"]
    assert tool_results_for(model, "ann")[0].startswith("[Not run")
    assert [(workspace / name).exists() for name in ("ann", "bob")] == [True, False]


async def test_without_a_sandbox_a_child_that_only_reads_can_run_nothing(log, workspace):
    write(workspace, {".agents/agents/reader.md": "---\nread-only: true\n---\nRead."})
    (link := workspace.parent / "link").symlink_to(workspace)
    edits = [
        call("file_editor", command="create", path=f"{at}/x", file_text="") for at in (".", link)
    ]
    run = [sh("touch x"), call("python", code="open('x', 'w')")]
    script = {
        "task": [delegate("ann", agent="reader"), FINISH],
        "ann": [call("grep", pattern="Read.", path=".agents"), run, edits, FINISH],
    }
    settings = {"sandbox": "local", "confirm": "never", "guidance": True}
    async with (
        run_services(log, sandbox="local"),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    found, *refused = tool_results_for(model, "ann")
    assert ("reader.md" in found, (workspace / "x").exists()) == (True, False)
    causes = ["you do not have"] * 2 + ["plan mode changes no files"] * 2
    assert all(cause in each for cause, each in zip(causes, refused, strict=True))


async def test_the_parents_policy_applies_to_the_child(log, workspace):
    rule = '[[deny]]\ncommand = "touch"\nreason = "No touching."\n'
    write(workspace, {".handrail/policy.toml": rule})
    script = {
        "task": [sh("rm .handrail/policy.toml"), delegate("ann"), FINISH],
        "ann": [sh("touch x"), FINISH],
    }
    settings = {"sandbox": "local", "confirm": "never"}
    async with (
        run_services(log, sandbox="local"),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    assert "No touching." in tool_results_for(model, "ann")[0]


async def test_children_share_the_budget_and_have_a_time_limit(log, workspace):
    script = {
        "task": [delegate("ann", "bob"), delegate("cid", timeout=1), delegate(*"12345678"), FINISH],
        "ann": [sh(f"echo {n}") for n in range(9)],
        "bob": [FINISH],
        "cid": [sh("sleep 602")],
    }
    settings = {"max_steps": 13, "max_tokens": 900_000}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
        assert not running(workspace, "sleep", "602")
    shared, timed, refused = tool_results_for(model, "task")
    assert ("step limit, 4," in shared, "ran out of time" in timed) == (True, True)
    assert "too little of the budget" in refused
    assert 290_000 < (await descendants(log, id))[0].settings.max_tokens < 300_000


async def test_a_budget_that_is_lowered_stops_the_children(log, workspace):
    script = {"task": [delegate("ann"), FINISH], "ann": [blocking_call("ann"), FINISH]}
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_begun(workspace, "ann")
        await append_event(log, id, "user.settings", max_tokens=100)
        assert (await wait_until_idle(log, id)).failure.code == "budget"
        await append_event(log, id, "user.settings", max_tokens=None)
        await append_event(log, id, "user.resume")
        await wait_until_idle(log, id)
    assert "was interrupted" in tool_results_for(model, "task")[0]


async def test_delegation_stops_at_the_depth_limit_and_needs_no_spare_worker(log, workspace):
    script = {"task": [delegate("task"), FINISH]}
    async with (
        run_services(log, max_conversations=1),
        scripted_conversation(log, workspace, script) as (id, _),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    assert len(await descendants(log, id)) == limits.DELEGATION_DEPTH


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (delegate("ann", agent="wizard"), "The types are"),
        (delegate("ann", workspace="copy"), "no copy can be made"),
        (delegate(*"123456789"), "at most 8"),
        (call("take_changes", conversation="another"), "not one of your sub-agents"),
    ],
)
async def test_an_invalid_delegate_call_starts_no_sub_agent(log, workspace, step, cause):
    script = [step, FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, checkpoints=False) as (id, model),
    ):
        assert (await wait_until_idle(log, id)).subagents.reports == {}
    assert cause in tool_results_for(model, "task")[0]


async def test_a_child_can_use_the_parents_secret_and_cannot_show_it(log, workspace):
    value = "Zq7-made-up-0123456789"
    script = {
        "task": ["Ready.", delegate("ann"), FINISH],
        "ann": [sh('echo "$TOKEN" ${#TOKEN}'), FINISH],
    }
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="never") as (id, model),
    ):
        await wait_until_idle(log, id)
        await ConversationStore(log, lambda: keys.secrets_key(load())).set_secret(
            id, "TOKEN", value
        )
        await append_event(log, id, "user.message", text="Go.")
        [child] = (await wait_until_idle(log, id)).children
    assert tool_results_for(model, "ann")[0].startswith(f"<secret:TOKEN> {len(value)}")
    assert value not in str(
        [model.requests, await read_events(log, id), await read_events(log, child)]
    )


async def test_another_runtime_takes_over_the_children(log, workspace):
    script = {
        "task": [delegate("ann"), FINISH],
        "ann": [blocking_call("ann"), report("Ann is done.")],
    }
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        async with run_services(log, "runtime"):
            await wait_until_begun(workspace, "ann")
        (workspace / "go").touch()
        async with run_services(log, "runtime"):
            [child] = (await wait_until_idle(log, id)).children
    assert "Ann is done." in tool_results_for(model, "task")[0]
    assert len(payloads(await read_events(log, child), "message")) == 1
    assert (workspace / "ann.begun").read_text() == "\n"
