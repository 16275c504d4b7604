"""Tests of the routes for takeover, fork, rewind and rerun."""

from tests.support.bus import wait_until_idle
from tests.support.folders import contents, write
from tests.support.gateway import request_api
from tests.support.services import (
    FINISH,
    large_output_call,
    run_services,
    scripted_conversation,
    sh,
)


async def test_the_takeover_fork_rewind_rerun_and_request_routes_work(http, log, workspace):
    script = [
        [sh("echo 1 >> a"), *(large_output_call(n, 29_000) for n in range(7))],
        sh("echo 2 >> a"),
        FINISH,
    ]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, context_window=10**6) as (id, model),
    ):
        await wait_until_idle(log, id)

        async def post(what, **body):
            return await request_api(http, "POST", f"conversations/{id}/{what}", json=body)

        _, asked = await request_api(http, "GET", f"conversations/{id}/requests/3")
        assert (asked["matches"], asked["messages"]) == (True, model.requests[2]["messages"])
        assert (await request_api(http, "GET", f"conversations/{id}/requests/4"))[0] == 404
        span = {"from": "step:1", "to": "step:2"}
        async with http.get(f"conversations/{id}/diff", params=span) as response:
            assert (await response.text()).endswith(" 1\n+2\n")

        _, event = await post("events", kind="takeover", payload={"by": "ann"})
        assert event["payload"]["by"] == "ann (key HANDRAIL_API_KEY)"
        status, refusal = await post("events", kind="takeover", payload={"by": "bob"})
        assert (status, "ann (key HANDRAIL_API_KEY) has control" in refusal["detail"]) == (
            409,
            True,
        )
        await post("events", kind="release", payload={"by": "ann"})

        _, fork = await post("forks", at="step:2", message="Go on.", settings={"mode": "plan"})
        state = await wait_until_idle(log, fork["id"])
        assert (state.status, state.settings.mode, fork["forked_from"]) == ("finished", "plan", id)
        assert (await post("forks", at="step:9"))[0] == 422
        assert (await post("reruns"))[1]["matched"] == 9
        assert (await post("rewinds", at="step:1"))[1]["payload"]["files"] == ["a"]
        assert (workspace / "a").read_text() == "1\n"


async def test_a_rewind_has_a_preview_and_refuses_to_lose_work(http, log, workspace):
    script = [sh("echo 1 | tee a b"), sh("sleep 0; sh -c 'touch whose'"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="never") as (id, _),
    ):
        await wait_until_idle(log, id)

        async def post(what, **body):
            path = f"conversations/{id}/{what}"
            return await request_api(http, "POST", path, json={"at": "step:0"} | body)

        write(workspace, {"b": "mine", "notes.md": "mine"})
        before = contents(workspace)
        _, preview = await post("rewind-previews")
        names = "restored", "kept", "clashes", "unattributed"
        assert [preview[name]["paths"] for name in names] == [["a"], ["notes.md"], ["b"], ["whose"]]
        for body, named in [
            ({}, "changes to b would lose"),
            ({"keep": ["b"]}, "who changed whose"),
        ]:
            status, refusal = await post("rewinds", **body)
            assert (status, named in refusal["detail"], contents(workspace)) == (409, True, before)
        await post("rewinds", keep=["b"], unattributed="revert", reviewed=preview["digest"])
        assert contents(workspace) == dict.fromkeys(["b", "notes.md"], (False, b"mine"))
