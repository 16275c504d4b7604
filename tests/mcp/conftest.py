import json
import shutil
import sys
from pathlib import Path

import pytest

from handrail import Agent, AsyncConversation
from handrail.testing import ScriptedModel
from tests.runtime.conftest import make_launch_plan, open_sandbox  # noqa: F401
from tests.support.services import FINISH, payloads


def pytest_itemcollected(item):
    if "scripted_run" in item.fixturenames:
        item.add_marker("e2e")


class ScriptedRun:
    """Runs a conversation through the SDK with a scripted model."""

    def __init__(self, workspace):
        self._workspace = workspace

    def write_servers(self, at=None, **servers):
        """Write a `.mcp.json` with these servers, in the folder `at` or in the workspace."""
        ((at or self._workspace) / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))

    async def __call__(self, *steps, agent=None, during=None, **options):
        """Run the steps to the end, or let `during` drive the run. Return the tool results."""
        with ScriptedModel([*steps, FINISH]) as self.model:
            agent = Agent(self.model.name, base_url=self.model.url, **agent or {})
            async with AsyncConversation(agent, self._workspace, **options) as conversation:
                await conversation.send_message("task")
                await (during or AsyncConversation.run)(conversation)
                self.events = await conversation.events()
                self.summary = await conversation.summary()
        return [m["content"] for m in self.model.requests[-1]["messages"] if m["role"] == "tool"]

    @property
    def added_tools(self):
        """The tools that the model was offered, except the built-in ones."""
        tools = (tool["function"] for tool in self.model.requests[0]["tools"])
        return {tool["name"]: tool for tool in tools if "__" in tool["name"]}

    @property
    def notes(self):
        """The notes of all observations, one per line."""
        return "\n".join(note for seen in self.payloads("observation") for note in seen["notes"])

    def payloads(self, kind):
        """Return the payloads of the events of this kind."""
        return payloads(self.events, kind)


@pytest.fixture
def scripted_run(workspace):
    """Runs scripted conversations in the test's workspace."""
    return ScriptedRun(workspace)


@pytest.fixture
def stub_server(workspace):
    """The `.mcp.json` entry of a test server, whose program is copied into the workspace."""
    shutil.copy(Path(__file__).with_name("odd_server.py"), workspace)
    return {"command": sys.executable, "args": ["-S", "odd_server.py"]}


@pytest.fixture
def user_config_home(tmp_path, monkeypatch):
    """A folder that replaces the user's home folder as the source of their configuration."""
    (folder := tmp_path / "own").mkdir()
    monkeypatch.setenv("HANDRAIL_GUIDANCE_HOME", str(folder))
    return folder
