"""Tests `handrail acp` with the official ACP package's client and a scripted model."""

import asyncio
from contextlib import asynccontextmanager

import acp
import pytest
from acp.schema import (
    AllowedOutcome,
    EmbeddedResourceContentBlock,
    McpServerStdio,
    RequestPermissionResponse,
    TextContentBlock,
)

from handrail.testing import Fault, Reply, call
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import eventually


class Editor:
    def __init__(self, *answers):
        self.updates, self.asked, self._answers = [], [], list(answers)

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, tool_call, options, **_):
        self.asked.append(tool_call)
        kind = self._answers.pop(0)
        [chosen] = [each.option_id for each in options if each.kind == kind]
        return RequestPermissionResponse(
            outcome=AllowedOutcome(outcome="selected", option_id=chosen)
        )

    def of(self, kind):
        return [each for each in self.updates if each.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(each.content.text for each in self.of(kind))


@asynccontextmanager
async def connected(cli, editor):
    async with acp.spawn_agent_process(editor, *cli.command, "acp", env=cli.env) as (
        agent,
        process,
    ):
        hello = await agent.initialize(acp.PROTOCOL_VERSION)
        assert hello.agent_info.name == "handrail"
        yield agent
        process.stdin.close()
        assert await process.wait() == 0


async def test_an_editor_can_prompt_approve_cancel_and_reload_a_session(cli, workspace):
    plan = call("task_tracker", command="plan", task_list=[{"title": "Push", "status": "todo"}])
    edit = call("file_editor", command="create", path="notes", file_text="one\n")
    pushes = [sh("git push || touch pushed"), sh("git push -f || touch forced")]
    script = [
        Reply("I begin here.", [plan, edit]),
        *pushes,
        FINISH,
        sh(BLOCKING_COMMAND),
        Fault(400, "No luck."),
    ]
    model, editor = cli.script(*script), Editor("allow_once", "reject_once")
    async with connected(cli, editor) as agent:
        with pytest.raises(acp.RequestError, match="does not exist"):
            await agent.new_session(cwd="/nowhere")
        id = (await agent.new_session(cwd=str(workspace), mcp_servers=[])).session_id
        file = EmbeddedResourceContentBlock(resource={"uri": "file:///unsaved.py", "text": "x = 1"})
        assert (
            await agent.prompt(id, [TextContentBlock(text="Push it."), file])
        ).stop_reason == "end_turn"
        assert "x = 1" in str(model.requests[0])
        assert sorted(path.name for path in workspace.iterdir()) == ["notes", "pushed"]
        assert [each.title for each in editor.asked] == [
            each.arguments["command"] for each in pushes
        ]
        assert "rejected" in tool_results(model)[-1]
        assert (editor.text(), editor.text("user_message_chunk")) == ("I begin here.Done.", "")
        assert editor.of("plan")[0].entries[0].content == "Push"
        assert editor.of("tool_call")[0].content[0].new_text == "one\n"
        ended = {each.tool_call_id: each.status for each in editor.of("tool_call_update")}
        assert list(ended.values()) == ["completed", "completed", "failed"]

        waiting = asyncio.create_task(agent.prompt(id, [TextContentBlock(text="Wait.")]))
        await eventually((workspace / "begun").exists)
        await agent.cancel(id)
        assert (await waiting).stop_reason == "cancelled"

    async with connected(cli, editor := Editor()) as agent:
        offered = McpServerStdio(name="tickets", command="true", args=[], env=[])
        await agent.load_session(cwd=str(workspace), session_id=id, mcp_servers=[offered])
        await eventually(lambda: editor.text("user_message_chunk").endswith("Wait."))
        assert editor.text() == "I begin here.Done."
        await agent.set_session_mode(id, "plan")
        with pytest.raises(acp.RequestError, match="No luck"):
            await agent.prompt(id, [TextContentBlock(text="Again.")])
        await eventually(lambda: "MCP servers that the editor offers (tickets)" in editor.text())
        with pytest.raises(acp.RequestError, match="no session"):
            await agent.prompt("other", [TextContentBlock(text="Go.")])
