"""Tests of running a conversation's actions again in a fresh sandbox."""

from handrail.testing import call
from tests.support.folders import contents, write
from tests.support.services import FINISH, sh


async def test_the_same_actions_give_the_same_results_in_a_fresh_sandbox(
    start_conversation, workspace
):
    edit = call("file_editor", command="str_replace", path="a", old_str="1", new_str="2")
    script = [
        [sh("export K=1; echo 1 >> a"), call("think", thought="Hm")],
        edit,
        sh("cat a; echo $K; false"),
        FINISH,
    ]
    run = await start_conversation(script)
    await run.run()
    before = contents(workspace)
    found = await run.rerun()
    assert (found.matched, found.difference, found.skipped) == (3, None, [])
    assert (contents(workspace), len(start_conversation.model.requests)) == (before, 4)
    assert (await run.rerun("step:1")).matched == 1


async def test_a_rerun_stops_at_the_first_difference_and_reports_it(start_conversation):
    run = await start_conversation(
        [sh("echo same"), sh("cat /proc/sys/kernel/random/uuid"), sh("true"), FINISH]
    )
    await run.run()
    found = await run.rerun()
    assert (found.matched, found.difference.step) == (1, 2)
    assert found.difference.recorded != found.difference.now


async def test_an_original_approval_does_not_apply_to_a_rerun(start_conversation, workspace):
    write(workspace, {"a": ""})
    run = await start_conversation([sh("touch b", security_risk="HIGH"), FINISH])
    await run.approve((await run.run()).pending[0].action_id)
    await run.run()
    assert "needs approval" in (await run.rerun()).difference.now
