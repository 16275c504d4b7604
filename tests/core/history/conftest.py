from contextlib import AsyncExitStack

import pytest

from handrail import Agent, AsyncConversation
from handrail.testing import ScriptedModel


def pytest_itemcollected(item):
    if "start_conversation" in item.fixturenames:
        item.add_marker("e2e")


@pytest.fixture
async def start_conversation(workspace):
    """A function that opens a conversation through the SDK.

    Given a script, it also sends a task.
    """
    async with AsyncExitStack() as exits:

        async def start(script=None, *, agent=None, **options):
            if script is not None:
                start.model = exits.enter_context(ScriptedModel(script))
                agent = Agent(start.model.name, base_url=start.model.url, **agent or {})
            conversation = AsyncConversation(agent, workspace, **options)
            await exits.enter_async_context(conversation)
            if script is not None:
                await conversation.send_message("task")
            return conversation

        yield start
