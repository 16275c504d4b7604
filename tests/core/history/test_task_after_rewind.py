"""After a rewind or a fork to any point, the model is never called without a task."""

import pytest

from handrail import AsyncConversation
from tests.support.services import FINISH, sh

SCRIPT = [sh("echo 1 > a"), FINISH, FINISH]


def user_texts(model):
    return [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "user"]


async def messages(conversation):
    events = await conversation.events()
    return [each for each in events if (each.actor, each.kind) == ("user", "message")]


@pytest.mark.parametrize("operation", ["rewind", "fork"])
@pytest.mark.parametrize("message_index", [0, 1])
async def test_going_back_to_a_message_keeps_it_and_works_on_it(
    start_conversation, operation, message_index
):
    conversation = await start_conversation(SCRIPT)
    await conversation.run()
    await conversation.send_message("more")
    await conversation.run()
    point, asked = (
        str((await messages(conversation))[message_index].seq),
        len(start_conversation.model.requests),
    )
    if operation == "rewind":
        await conversation.rewind(point)
        summary = await conversation.run()
    else:
        async with AsyncConversation(id=await conversation.fork(point)) as fork:
            summary = await fork.run()
            assert (await fork.request(summary.steps)).matches
    assert (summary.status, len(start_conversation.model.requests) > asked) == ("finished", True)
    assert user_texts(start_conversation.model) == ["task", "more"][: message_index + 1]
    assert (await conversation.request((await conversation.summary()).steps)).matches


async def test_going_back_to_before_the_task_waits_for_one(start_conversation):
    conversation = await start_conversation(SCRIPT)
    await conversation.run()
    asked = len(start_conversation.model.requests)
    await conversation.rewind(str((await conversation.events())[0].seq), files=False)
    await conversation.take_over()
    await conversation.act("terminal", command="true")
    await conversation.release()
    assert ((await conversation.run()).status, len(start_conversation.model.requests)) == (
        "idle",
        asked,
    )
