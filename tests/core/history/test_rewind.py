"""Tests of rewinding a conversation's files and chat."""

import pytest

from handrail import HandrailError
from handrail.testing import Reply, call
from tests.support.folders import contents, repository, write
from tests.support.processes import running
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    in_sequence,
    large_output_call,
    sh,
    tool_results,
)
from tests.support.waiting import eventually


async def test_a_rewind_restores_files_and_chat_and_keeps_the_users_edits(
    start_conversation, workspace
):
    repository(workspace, {"a": "0\n", "gone": "", ".gitignore": ".env\n"})
    wrong = sh("echo wrong > a; chmod +x a; rm gone; ln -s a link; sleep 603 &")
    second = in_sequence(wrong, [sh("cat a"), call("recall", search="wrong")])
    run = await start_conversation([sh("echo 1 > a"), second, FINISH], confirm="never")
    await run.run()
    write(workspace, {"mine": "my work", ".env": "private"})
    # The background job might have written the user's files.
    done = await run.rewind("step:1", unattributed="keep")
    assert sorted(done.payload["files"]) == ["a", "gone", "link"]
    names = sorted(path.name for path in workspace.iterdir())
    assert (names, running(workspace, "sleep", "603")) == (
        [".env", ".git", ".gitignore", "a", "gone", "mine"],
        [],
    )
    assert "+my work" in await run.diff("step:1", done.payload["rewind"])

    assert (await run.run()).status == "finished"
    assert start_conversation.model.requests[3] == start_conversation.model.requests[1]
    _, seen, recalled = tool_results(start_conversation.model)
    assert (seen[:2], recalled) == ("1\n", "No earlier step or message holds that.")

    await run.rewind(done.payload["rewind"])
    assert [(workspace / name).read_text() for name in ("a", "mine")] == ["wrong\n", "my work"]
    assert all([(await run.request(step)).matches for step in range(1, 6)])


async def test_a_conversation_rewound_to_before_a_summary_is_condensed_again(start_conversation):
    work = [Reply(f"Musing {n}. " * 100, [large_output_call(n, 300)]) for n in range(16)]
    run = await start_conversation([*work, FINISH], agent={"context_window": 8000})
    await run.run()
    before = len(start_conversation.model.asides)
    await run.rewind("step:2", files=False)
    await run.send_message("Again.")
    assert (await run.run()).steps == 17 + 15
    assert len(start_conversation.model.asides) > before > 0
    assert "Musing 0." in str(start_conversation.model.requests[17])
    assert all([(await run.request(step)).matches for step in (17, 18, 32)])


async def test_a_change_of_settings_survives_a_rewind_and_the_model_is_told(start_conversation):
    run = await start_conversation([sh("true"), sh("true"), FINISH])
    await run.run()
    await run.configure(mode="plan")
    await run.rewind("step:1")
    await run.run()
    assert "The mode is now plan" in start_conversation.model.requests[3]["messages"][-1]["content"]


async def test_a_file_that_cannot_be_saved_is_not_overwritten(start_conversation, workspace):
    write(workspace, {"a": "old", "b": "old"})
    run = await start_conversation([sh("echo new > b; rm a; echo a > .gitignore"), FINISH])
    await run.run()
    write(workspace, {"a": "precious, and now ignored"})
    before = contents(workspace)
    with pytest.raises(HandrailError, match="nothing was changed"):
        await run.rewind("step:0")
    assert contents(workspace) == before
    assert "rewound" not in [event.kind for event in await run.events()]


async def test_a_rewind_is_refused_while_an_action_runs(start_conversation, workspace):
    run = await start_conversation([sh(BLOCKING_COMMAND), FINISH])
    await eventually((workspace / "begun").exists)
    with pytest.raises(HandrailError, match="Interrupt it"):
        await run.rewind("step:0")
