from contextlib import AsyncExitStack

import pytest

from handrail import Agent, AsyncConversation
from handrail.testing import ScriptedModel


def pytest_itemcollected(item):
    if "talk" in item.fixturenames:
        item.add_marker("e2e")


@pytest.fixture
async def talk(workspace):
    """A function that opens a conversation through the SDK.

    Given a script, it also sends a task.
    """
    async with AsyncExitStack() as exits:

        async def begin(script=None, *, agent=None, **options):
            if script is not None:
                begin.model = exits.enter_context(ScriptedModel(script))
                agent = Agent(begin.model.name, base_url=begin.model.url, **agent or {})
            conversation = AsyncConversation(agent, workspace, **options)
            await exits.enter_async_context(conversation)
            if script is not None:
                await conversation.send_message("task")
            return conversation

        yield begin
