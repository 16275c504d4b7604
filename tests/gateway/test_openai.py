"""Tests of the official `openai` package against a real gateway and a scripted model."""

from base64 import b64encode
from contextlib import AsyncExitStack, ExitStack

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from handrail.testing import Fault, Reply, ScriptedModel
from handrail_core.conversations import ConversationStore
from tests.support.bus import wait_for_state
from tests.support.gateway import run_gateway
from tests.support.images import PNG
from tests.support.services import BLOCKING_COMMAND, FINISH, run_services, sh, tool_results
from tests.support.waiting import eventually

SCRIPT = [Reply("I will note it.", [sh("echo 42 > note")]), FINISH, sh("cat note"), "It is 42."]
TASK, AGAIN = ({"role": "user", "content": text} for text in ("Take a note.", "What is it?"))


@pytest.fixture
async def serve(bus):
    async def serve(script=SCRIPT):
        model = exits.enter_context(ScriptedModel(script))
        served = await stacks.enter_async_context(run_gateway(model=model.name, base_url=model.url))
        await stacks.enter_async_context(run_services(bus.log))
        client = openai.AsyncOpenAI(base_url=f"{served.url}/v1", api_key="key")
        return await stacks.enter_async_context(client), model

    with ExitStack() as exits:
        async with AsyncExitStack() as stacks:
            yield serve


async def chat(client, stream, *messages, model="handrail"):
    """Return the answer, its usage, and its conversation."""
    options = {"model": model, "messages": messages}
    if not stream:
        response = await client.chat.completions.create(**options)
        ChatCompletion.model_validate(response.to_dict())
        return response.choices[0].message.content, response.usage, conversation_of(response)
    async with client.chat.completions.stream(
        **options, stream_options={"include_usage": True}
    ) as parts:
        async for part in parts:
            if part.type == "chunk":
                ChatCompletionChunk.model_validate(part.chunk.to_dict())
        response = await parts.get_final_completion()
    return response.choices[0].message.content, response.usage, conversation_of(response)


async def respond(client, stream, **options):
    if not stream:
        response = await client.responses.create(model="handrail", **options)
        return Response.model_validate(response.to_dict())
    async with client.responses.stream(model="handrail", **options) as events:
        text = "".join([e.delta async for e in events if e.type == "response.output_text.delta"])
        response = await events.get_final_response()
    assert text == response.output_text
    return response


def conversation_of(response):
    return response.id.removeprefix("chatcmpl-").removeprefix("resp_").rpartition("_")[0]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_chat_continues_in_one_conversation_and_an_edit_forks_it(serve, log, stream):
    client, model = await serve()
    system = {"role": "system", "content": "Be brief."}
    first, used, id = await chat(client, stream, system, TASK)
    assert (first, "Be brief." in str(model.requests[0])) == ("Done.", True)
    earlier = [system | {"content": "It is later."}, TASK, {"role": "assistant", "content": first}]
    second, more, same = await chat(client, stream, *earlier, AGAIN)
    assert (second, same, tool_results(model)[-1]) == ("It is 42.", id, "42\n[exit code 0]")
    assert str(model.requests[-1]).count("Take a note.") == 1
    state = await ConversationStore(log).load(id)
    assert used.total_tokens + more.total_tokens == state.cost.tokens > more.total_tokens > 0

    _, _, fork = await chat(client, stream, *earlier, AGAIN | {"content": "Say it."})
    assert (await ConversationStore(log).load(fork)).settings.heritage.conversation == id
    assert ("What is it?" in str(model.requests[-1]), tool_results(model)[-1][:2]) == (False, "42")

    _, _, new = await chat(client, stream, TASK, {"role": "assistant", "content": "Other."}, AGAIN)
    assert (new in (id, fork), "You answered:\\nOther." in str(model.requests[-1])) == (False, True)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_response_can_be_continued_by_its_id_or_by_resending_its_output(serve, stream):
    client, model = await serve()
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{b64encode(PNG).decode()}"}
    task = {"role": "user", "content": [{"type": "input_text", "text": "Take a note."}, image]}
    first = await respond(client, stream, input=[task], instructions="Be brief.")
    assert (first.status, first.output_text, first.usage.total_tokens > 0) == (
        "completed",
        "Done.",
        True,
    )
    assert "data:image/png" in str(model.requests[0])
    second = await respond(client, stream, input="What is it?", previous_response_id=first.id)
    assert (second.output_text, conversation_of(second)) == ("It is 42.", conversation_of(first))
    await respond(client, stream, input=[task, *first.output, AGAIN])
    assert tool_results(model)[-1].startswith("42")


async def test_the_end_of_one_chat_is_not_mistaken_for_another_chat(serve):
    client, _ = await serve(["Done."] * 4)
    *_, ours = await chat(client, False, TASK)
    other = await respond(client, False, input="Something else.")
    await respond(client, False, input=[TASK], previous_response_id=other.id)
    *_, id = await chat(client, False, TASK, {"role": "assistant", "content": "Done."}, AGAIN)
    assert id == ours


async def test_an_image_before_the_last_message_reaches_the_model(serve):
    client, model = await serve(["Done."])
    url = {"url": f"data:image/png;base64,{b64encode(PNG).decode()}"}
    shown = {"role": "user", "content": [{"type": "image_url", "image_url": url}]}
    await chat(client, False, shown, AGAIN)
    assert "data:image/png" in str(model.requests[0])


async def test_steps_are_streamed_and_disconnecting_interrupts(serve, log, workspace):
    client, _ = await serve([Reply("Wait.", [sh(BLOCKING_COMMAND)])])
    runtimes_folder = {"Handrail-Workspace": str(workspace)}
    options = {"model": "handrail", "messages": [TASK], "extra_headers": runtimes_folder}
    async with await client.chat.completions.create(**options, stream=True) as chunks:
        received = [await anext(chunks) for _ in range(3)]
        await eventually((workspace / "begun").exists)
    assert [each.choices[0].delta.reasoning_content for each in received[1:]] == [
        "Wait.\n",
        f"{BLOCKING_COMMAND}\n",
    ]
    await wait_for_state(
        log,
        conversation_of(received[0]),
        lambda state: state.phase == "interrupted" and state.is_idle,
    )


async def test_errors_use_openais_format_and_a_failed_task_is_not_retried(serve, log):
    client, model = await serve([Fault(400, "No such luck.")])
    assert [each.id async for each in client.models.list()] == ["handrail"]
    with pytest.raises(openai.AuthenticationError) as refused:
        await client.with_options(api_key="wrong").models.list()
    assert refused.value.code == "invalid_api_key"
    with pytest.raises(openai.NotFoundError) as refused:
        await chat(client, False, TASK, model="gpt-4o")
    assert refused.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError):
        await respond(client, False, input="Go.", previous_response_id="resp_gone_1")
    for bad in (
        {"messages": []},
        {"n": 2},
        {"tool_choice": "required"},
        {"response_format": {"type": "json_object"}},
        {"extra_body": {"handrail": {"sandbox": "none"}}},
        {
            "messages": [
                {
                    "role": "user",
                    "content": [{"type": "image_url", "image_url": {"url": "http://x"}}],
                }
            ]
        },
    ):
        with pytest.raises(openai.BadRequestError) as refused:
            await client.chat.completions.create(**{"model": "handrail", "messages": [TASK]} | bad)
        assert refused.value.type == "invalid_request_error"
    assert await log.conversations() == []

    for stream in (False, True):
        with pytest.raises(openai.APIError, match="No such luck"):
            await chat(client, stream, TASK)
    assert len(model.requests) == 2
    events = await client.responses.create(model="handrail", input="Go.", stream=True)
    *_, last = [event async for event in events]
    assert (last.type, "No such luck" in last.response.error.message) == ("response.failed", True)
