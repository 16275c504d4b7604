"""Content that is too large for the context window never stops a conversation permanently."""

from handrail import Agent
from handrail._sdk.agent import as_flags
from handrail._settings import load
from handrail.testing import call
from handrail_agent.replay import requests
from handrail_core.conversations import ConversationStore
from handrail_schemas import tools
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.folders import write
from tests.support.images import PNG
from tests.support.services import (
    FINISH,
    large_output_call,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)

HUGE = "<start>" + "log line\n" * 22_000 + "<needle>" + "log line\n" * 22_000 + "<end>"


async def assert_finishes_and_replays(log, id):
    state = await wait_until_idle(log, id)
    assert state.status == "finished", state.failure
    rebuilt = list(requests([await read_events(log, id)]))
    assert [each.matches for each in rebuilt] == [True] * state.steps


async def test_a_huge_message_is_refused_and_the_next_one_works(log, workspace):
    script = [sh("true"), call("recall", search="<needle>"), FINISH, FINISH, FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, task=HUGE) as (id, model),
    ):
        failure = (await wait_until_idle(log, id)).failure
        assert (failure.code, model.requests) == ("context", [])
        assert "send a shorter message" in failure.message
        await append_event(log, id, "user.message", text="<short>")
        await assert_finishes_and_replays(log, id)
        sent = str(model.requests[0]["messages"])
        assert len(sent) < 10_000
        assert all(each in sent for each in ("<start>", "<end>", "do not fit", "<short>"))
        assert "<needle>" in tool_results(model)[1]

        await append_event(log, id, "user.message", text="日本語" * 50_000)
        assert (await wait_until_idle(log, id)).failure.code == "context"
        await append_event(log, id, "user.message", text="<again>")
        await assert_finishes_and_replays(log, id)

        await append_event(log, id, "user.settings", context_window=900_000)
        await append_event(log, id, "user.message", text="Now read it all.")
        await assert_finishes_and_replays(log, id)
        assert model.requests[-1]["messages"][1]["content"] == HUGE


async def test_older_images_and_messages_are_left_out_so_that_the_latest_fits(log, workspace):
    image = {"blob": await ConversationStore(log).blobs.put(PNG), "media_type": "image/png"}
    async with scripted_conversation(log, workspace, [FINISH], context_window=32_000) as (
        id,
        model,
    ):
        await append_event(log, id, "user.message", text="Look.", images=[image] * 20)
        for number in range(60):
            await append_event(log, id, "user.message", text=f"{number} " + "word " * 300)
        await append_event(log, id, "user.message", text="<latest>", images=[image])
        async with run_services(log):
            await assert_finishes_and_replays(log, id)
    sent = str(model.requests[0]["messages"])
    assert (sent.count("data:image"), "had 20 images" in sent, "<latest>" in sent) == (
        1,
        True,
        True,
    )


async def test_huge_instructions_are_shown_by_their_start_and_end(log, workspace):
    def rules(name):
        return f"<{name}>" + f"{name} règle\n" * 7000 + f"</{name}>"

    nested = {f"{name}/AGENTS.md": rules(name) for name in ("a", "a/b", "a/b/c", "a/b/c/d")}
    files = {"AGENTS.md": rules("one"), "CLAUDE.md": rules("two"), "GEMINI.md": "<small rule>"}
    write(workspace, files | nested | {"a/b/c/d/x": "x"})
    script = [call("file_editor", command="view", path="a/b/c/d/x"), large_output_call(1), FINISH]
    settings = {"guidance": True, "context_window": 32_000}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await assert_finishes_and_replays(log, id)
    system = model.requests[0]["messages"][0]["content"]
    kept = ("<one>", "</one>", "<two>", "</two>", "<small rule>", "Read the file", "# Ending")
    assert all(each in system for each in kept)
    assert "a/b/c/d/AGENTS.md" in str(model.requests[1]["messages"])


async def test_a_huge_plan_is_shortened(log, workspace):
    plan = [{"title": f"Item {number}", "notes": "x" * 1500} for number in range(80)]
    script = [call("task_tracker", task_list=plan)] * 2
    async with (
        run_services(log, condenser="forget"),
        scripted_conversation(log, workspace, script, context_window=32_000, max_steps=2) as (
            id,
            model,
        ),
    ):
        assert (await wait_until_idle(log, id)).failure.code == "step_limit"
    sent = str(model.requests[1]["messages"])
    assert ("Item 79" in sent, len(sent) < 30_000) == (True, True)


def test_an_empty_list_of_tools_or_fallbacks_means_none(monkeypatch):
    monkeypatch.setenv("HANDRAIL_FALLBACKS", "openai/x")
    monkeypatch.setenv("HANDRAIL_ALLOW_HOSTS", "example.com")
    for none in ([], ()):
        settings = load(**as_flags(Agent(tools=none, fallbacks=none)), allow_hosts=none)
        created = settings.for_conversation(workspace="/")
        assert (tools.permitted(created), created.fallbacks, created.allow_hosts) == (
            ["finish"],
            [],
            [],
        )
