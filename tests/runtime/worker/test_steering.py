"""Tests of what a message or an interrupt does to actions that the agent has already chosen."""

import threading

import pytest

from handrail.testing import call
from tests.support.bus import append_event, wait_for_state, wait_until_idle
from tests.support.processes import running
from tests.support.services import (
    FINISH,
    delegate,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import WAIT_SECONDS, eventually

NOT_RUN_NOTE = "Not run: the user wrote a message after you chose this. Read it first."
CREATE = call("file_editor", command="create", path="made", file_text="")
WAITS_FOR_INPUT = sh("head -n 603 /dev/stdin")


class BlockedStep:
    """A model step that replies only when the test releases it."""

    def __init__(self, answer):
        self.answer, self.asked, self.free = answer, threading.Event(), threading.Event()

    def __call__(self, _):
        self.asked.set()
        self.free.wait(WAIT_SECONDS)
        return self.answer


@pytest.mark.parametrize("change", [sh("touch made"), CREATE, delegate("ann")])
async def test_a_change_chosen_before_the_model_saw_a_new_message_does_not_start(
    log, workspace, change
):
    (workspace / "notes").write_text("read me\n")
    reply = BlockedStep([sh("cat notes"), change, sh("cat made")])
    script = {"task": [reply, FINISH], "ann": [sh("touch made"), FINISH]}
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await eventually(reply.asked.is_set)
        await append_event(log, id, "user.message", text="Stop, leave that file alone.")
        reply.free.set()
        assert (await wait_until_idle(log, id)).status == "finished"
    read, *cancelled = tool_results(model)
    assert (read.split("\n")[0], cancelled) == ("read me", [f"[{NOT_RUN_NOTE}]"] * 2)
    assert model.requests[-1]["messages"][-1]["content"] == "Stop, leave that file alone."
    assert not (workspace / "made").exists()


@pytest.mark.parametrize("when", ["replying", "finished", "takeover"])
async def test_an_interrupt_stops_a_command_that_came_back_as_running(log, workspace, when):
    reply = BlockedStep(FINISH if when == "finished" else sh("echo next"))
    script = [sh("sleep 604 &"), WAITS_FOR_INPUT, reply, FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await eventually(reply.asked.is_set)
        if when == "finished":
            reply.free.set()
            await wait_for_state(log, id, lambda state: state.status == "finished")
        assert running(workspace, "head", "-n", "603", "/dev/stdin")
        if when == "takeover":
            await append_event(log, id, "user.takeover", by="pat", interrupt=True)
        else:
            await append_event(log, id, "user.interrupt")
        await wait_until_idle(log, id)
        assert not running(workspace, "head", "-n", "603", "/dev/stdin")
        assert running(workspace, "sleep", "604")  # The interrupt does not stop background jobs.
        reply.free.set()
        if when == "replying":
            await append_event(log, id, "user.resume")
            await wait_until_idle(log, id)
            assert "The user interrupted the command" in tool_results(model)[-1]


async def test_an_interrupt_stops_a_sub_agents_command_that_came_back_as_running(log, workspace):
    reply = BlockedStep(FINISH)
    script = {"task": [delegate("ann"), FINISH], "ann": [WAITS_FOR_INPUT, reply]}
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await eventually(reply.asked.is_set)
        assert running(workspace, "head", "-n", "603", "/dev/stdin")
        await append_event(log, id, "user.interrupt")
        await eventually(lambda: not running(workspace, "head", "-n", "603", "/dev/stdin"))
        reply.free.set()
