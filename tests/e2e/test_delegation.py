"""Tests of sub-agents from the command line, and while their workers are killed."""

import asyncio
import threading

import psutil
import pytest

from handrail.testing import ScriptedModel, call
from handrail_core.conversations import ConversationStore
from handrail_schemas.fold.summary import summarize
from tests.support.bus import read_events, wait_until_idle
from tests.support.processes import kill
from tests.support.services import (
    FINISH,
    delegate,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results_for,
)
from tests.support.waiting import WAIT_SECONDS, eventually

NAMES = ("ann", "bob", "cid")


class BlockingModel:
    """A model that blocks its callers, so that they can be killed during a model call."""

    def __init__(self):
        self.waiting, self.open = [], threading.Event()

    def before(self, answer):
        def step(request):
            self.waiting.append(request)
            self.open.wait(WAIT_SECONDS)
            return answer

        return step


@pytest.mark.parametrize("victims", [["agent"] * 2, ["agent", "runtime"]], ids="+".join)
async def test_three_sub_agents_finish_while_workers_are_killed(cli, log, workspace, victims):
    async def start():
        return await asyncio.gather(*(asyncio.to_thread(cli.serve, "serve", v) for v in victims))

    cli.env["HANDRAIL_WORKSPACE_ROOT"] = str(workspace)
    children, parent = BlockingModel(), BlockingModel()
    script = {"task": [delegate(*NAMES), parent.before(FINISH)]}
    for name in NAMES:
        count = [sh(f"echo {n} >> {name}") for n in (1, 2)]
        script[name] = [count[0], children.before(count[1]), call("finish", message=f"<{name}>")]
    workers = await start()
    others = [name for name in ("security", "runtime") if name not in victims]
    async with (
        run_services(log, *others),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        for gate, callers in [(children, 3), (parent, 1)]:
            await eventually(lambda gate=gate, callers=callers: len(gate.waiting) >= callers)
            kill([psutil.Process(worker.pid) for worker in workers])
            gate.open.set()
            workers = await start()
        state = await wait_until_idle(log, id)

    assert [state.status, *(c.status for c in summarize(state).children)] == ["finished"] * 4
    assert all(f"<{name}>" in tool_results_for(model, "task")[0] for name in NAMES)
    assert [(workspace / name).read_text() for name in NAMES] == ["1\n2\n"] * 3
    async with log.connection.jetstream() as jetstream:
        info = await jetstream.stream_info("HANDRAIL", subjects_filter="handrail.*.*.*.created")
    assert {subject.split(".")[2] for subject in info.state.subjects} == {id, *state.children}
    for child in state.children:
        assert len(payloads(await read_events(log, child), "message")) == 1
        assert (await ConversationStore(log).load(child)).steps == 3


def test_a_run_shows_its_sub_agents_and_list_shows_them_only_under_their_parent(cli):
    script = {"Split": [delegate("ann", "bob"), FINISH], "": [sh("true"), "Nothing to do."]}
    with ScriptedModel(script) as model:
        shown = cli("run", "Split it.", "--model", model.name, "--base-url", model.url).stdout
    [root] = cli.events("list")
    children = cli.events("list", "--parent", root["id"][:8])
    assert sorted(child["title"] for child in children) == ["ann", "bob"]
    assert all(child["id"][:8] in shown for child in children)
    assert "Nothing to do." in cli("show", children[0]["id"][:8]).stdout
    assert root["cost"]["input_tokens"] > sum(c["cost"]["input_tokens"] for c in children) > 0
