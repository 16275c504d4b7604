import json
import shutil
import sys
from pathlib import Path

import pytest

from handrail import Agent, AsyncConversation
from handrail.testing import ScriptedModel
from tests.runtime.conftest import open_box, plan  # noqa: F401
from tests.support.stack import FINISH, payloads


def pytest_itemcollected(item):
    if "talk" in item.fixturenames:
        item.add_marker("e2e")


class Talk:
    """A conversation through the SDK, with a script behind it."""

    def __init__(self, workspace):
        self._workspace = workspace

    def servers(self, at=None, **servers):
        ((at or self._workspace) / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))

    async def __call__(self, *steps, agent=None, during=None, **options):
        """Runs it to its end, or has `during` steer it."""
        with ScriptedModel([*steps, FINISH]) as self.model:
            agent = Agent(self.model.name, base_url=self.model.url, **agent or {})
            async with AsyncConversation(agent, self._workspace, **options) as conversation:
                await conversation.send_message("task")
                await (during or AsyncConversation.run)(conversation)
                self.events = await conversation.events()
                self.summary = await conversation.summary()
        return [m["content"] for m in self.model.requests[-1]["messages"] if m["role"] == "tool"]

    @property
    def added(self):
        """The tools that the model was offered, but for those built in."""
        tools = (tool["function"] for tool in self.model.requests[0]["tools"])
        return {tool["name"]: tool for tool in tools if "__" in tool["name"]}

    @property
    def notes(self):
        return "\n".join(note for seen in self.of("observation") for note in seen["notes"])

    def of(self, kind):
        return payloads(self.events, kind)


@pytest.fixture
def talk(workspace):
    return Talk(workspace)


@pytest.fixture
def odd(workspace):
    """The entry of a server whose program is in the workspace."""
    shutil.copy(Path(__file__).with_name("odd_server.py"), workspace)
    return {"command": sys.executable, "args": ["-S", "odd_server.py"]}


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Stands for the user's home folder."""
    (folder := tmp_path / "own").mkdir()
    monkeypatch.setenv("HANDRAIL_GUIDANCE_HOME", str(folder))
    return folder
