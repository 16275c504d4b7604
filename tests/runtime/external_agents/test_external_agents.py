"""Tests of conversations with an external agent, played here by a scripted program."""

import asyncio
import json
import shutil
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web

from handrail_core.conversations import ConversationStore
from handrail_runtime.supervisor.external_agents.calls import as_call
from handrail_runtime.supervisor.network import proxy
from handrail_runtime.supervisor.network.model_route import ModelProxyRoute
from handrail_schemas.limits import GUEST_REQUESTS
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.credentials import SecretScanner, fake_secret, pem
from tests.support.folders import write
from tests.support.http import server
from tests.support.processes import kill, named
from tests.support.services import payloads, run_services, start_conversation
from tests.support.waiting import eventually

KEY = "made-up-model-key"


@pytest.fixture
def external_conversation(log, workspace, home, monkeypatch):
    shutil.copy(Path(__file__).with_name("puppet.py"), workspace)
    home.mkdir(exist_ok=True)
    (home / "policy.toml").write_text("[[deny]]\ncommand = 'touch forbidden'\n")
    monkeypatch.setenv("THE_KEY", KEY)

    @asynccontextmanager
    async def external_conversation(*lines, url="http://nowhere.invalid", **settings):
        puppet = {"command": [sys.executable, "puppet.py"], "env": {"MODEL": "{model_url}"}}
        puppet |= {"base_url": url, "api_key_variable": "THE_KEY"}
        monkeypatch.setenv("HANDRAIL_AGENTS", json.dumps({"puppet": puppet}))
        async with run_services(log, policy=home / "policy.toml"):
            yield await start_conversation(
                log, workspace, "\n".join(lines), **{"agent": "puppet"} | settings
            )

    return external_conversation


async def test_an_external_agents_requests_get_verdicts_and_its_work_is_logged(
    log, workspace, external_conversation
):
    lines = ["say Hello.", "do echo quiet", "ask echo a | tee made", "ask touch forbidden"]
    async with external_conversation(
        *lines, "ask git push || touch pushed", "say Bye.", check="test -e made"
    ) as id:
        [question] = (await wait_until_idle(log, id)).pending
        assert not (workspace / "pushed").exists()
        await append_event(log, id, "user.approval", action_id=question.id, approved=True)
        state = await wait_until_idle(log, id)
    assert (state.status, state.result) == ("finished", "Bye."), state.failure
    assert sorted(p.name for p in workspace.iterdir()) == ["made", "puppet.py", "pushed"]
    events = await read_events(log, id)
    replies = payloads(events, "action")
    own = [
        (r["text"], c["arguments"]["command"]) for r in replies if (c := r["calls"][0])["call_id"]
    ]
    assert own == [
        ("Hello.", "echo a | tee made"),
        ("", "touch forbidden"),
        ("[reject_once]", "git push || touch pushed"),
    ]
    outputs = [each["output"] for each in payloads(events, "observation")]
    assert {"Without asking: echo quiet\nquiet", "a\n"} <= set(outputs)
    assert ["made"] in [each["files"] for each in payloads(events, "checkpoint")]


async def test_the_key_is_added_outside_the_sandbox_and_only_to_model_requests(
    log, workspace, external_conversation
):
    seen = []

    async def provider(request):
        seen.append((request.path, request.headers.getall("Authorization")))
        return web.Response(text="an answer")

    post = "do curl -s -H 'Authorization: Bearer none' -d x $MODEL"
    look = "do env; cat /proc/*/environ /run/handrail/* | strings"
    async with (
        server(provider) as url,
        external_conversation(f"{post}/chat/completions", f"{post}/files", look, url=url) as id,
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    assert seen == [("/v1/chat/completions", [f"Bearer {KEY}"])]
    whole = str(await read_events(log, id))
    assert ("an answer" in whole, "MODEL=http" in whole, KEY in whole) == (True, True, False)


async def test_files_that_an_external_agent_reads_itself_are_masked_for_its_model(
    log, workspace, external_conversation
):
    seen, value, body = [], fake_secret("value"), fake_secret("key", 150)

    async def provider(request):
        seen.append(await request.read())
        return web.Response(text="an answer")

    held = {".env": f"PORT=1\nTOKEN={value}\n", "id_rsa": pem(body)}
    write(workspace, held | {"asked": json.dumps({"read": [*held.values()]}), "plain": '{"a":1}'})
    ways = ["", "-H 'Transfer-Encoding: chunked'", "-H 'Expect: 100-continue'"]
    posts = [f"--data-binary @asked {way}" for way in ways]
    posts += ["-d @plain", "--data-binary @.env", "-d @asked -H 'Content-Encoding: gzip'"]
    async with (
        server(provider) as url,
        external_conversation(
            *(f"do curl -s {each} $MODEL/messages" for each in posts), url=url
        ) as id,
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    shown = "PORT=1\nTOKEN=<secret:TOKEN>\n"
    assert [json.loads(each)["read"][0] for each in seen[:3]] == [shown] * 3
    assert seen[3:] == [b'{"a":1}', shown.encode()]
    assert not SecretScanner({"value": value, "key": body})(*seen)
    assert "a compressed request cannot be masked" in str(await read_events(log, id))


async def test_an_external_agent_can_be_interrupted_steered_and_restarted(
    log, workspace, external_conversation
):
    async with external_conversation("wait") as id:
        await eventually((workspace / "begun").exists)
        await append_event(log, id, "user.interrupt")
        assert (await wait_until_idle(log, id)).status == "paused"
        await append_event(log, id, "user.message", text="ask git push || touch pushed")
        assert (await wait_until_idle(log, id)).pending
        await append_event(log, id, "user.message", text="say Steered.")
        assert (await wait_until_idle(log, id)).result.endswith("Steered.")
        await append_event(log, id, "user.message", text="die")
        assert "outside agent stopped" in (await wait_until_idle(log, id)).failure.message
        await append_event(log, id, "user.resume")
        assert "The user said:\nsay Steered." in (await wait_until_idle(log, id)).result
        fork = await ConversationStore(log).fork(id, None, {})
        await append_event(log, fork, "user.message", text="say Forked.")
        assert "say Steered." in (await wait_until_idle(log, fork)).result
    assert not (workspace / "pushed").exists()


async def test_the_time_budget_ends_an_external_agents_turn(log, workspace, external_conversation):
    async with external_conversation("say Ready.") as id:
        worked = (await wait_until_idle(log, id)).working_time.seconds
        await append_event(log, id, "user.settings", max_seconds=worked + 3)
        await append_event(log, id, "user.message", text="wait")
        assert (await wait_until_idle(log, id)).failure.code == "budget"
        assert payloads(await read_events(log, id), "observation")[-1]["outcome"] == "timeout"
        await append_event(log, id, "user.settings", max_seconds=600)
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"


async def test_an_external_agent_continues_when_its_sandbox_is_lost(
    log, workspace, home, external_conversation
):
    async with external_conversation("wait") as id:
        await eventually((workspace / "begun").exists)
        kill(named(home, "supervisor.server"))
        state = await wait_until_idle(log, id)
    assert (state.failure, "started anew" in str(state.result)) == (None, True)


async def test_a_request_without_an_id_runs_once(log, workspace, external_conversation):
    async with external_conversation("nameless echo a >> made", "say Bye.", max_steps=6) as id:
        state = await wait_until_idle(log, id)
    assert (state.result, (workspace / "made").read_text()) == ("Bye.", "a\n")


async def test_two_concurrent_requests_both_have_their_output_logged(log, external_conversation):
    async with external_conversation("both echo one | rev,echo two | rev") as id:
        assert (await wait_until_idle(log, id)).status == "finished"
    outputs = "".join(
        each["output"] for each in payloads(await read_events(log, id), "observation")
    )
    assert (outputs.count("eno"), outputs.count("owt")) == (1, 1)


async def test_a_request_over_the_queue_limit_is_refused(log, workspace, external_conversation):
    waiting = ["git push"] * GUEST_REQUESTS
    async with external_conversation(f"crowd {','.join(waiting)},touch last") as id:
        assert (await wait_until_idle(log, id)).pending
        await eventually((workspace / "answered").exists)
    assert not (workspace / "last").exists()


async def test_calls_made_despite_a_refusal_and_unfinished_calls_are_logged(
    log, external_conversation
):
    async with external_conversation("defy touch forbidden", "begin make serve") as id:
        assert (await wait_until_idle(log, id)).status == "finished"
    outputs = "".join(
        each["output"] for each in payloads(await read_events(log, id), "observation")
    )
    assert "Reported done, though not allowed: touch forbidden" in outputs
    assert "Begun without asking: make serve" in outputs


async def test_editing_an_external_agents_request_runs_nothing(
    log, workspace, external_conversation
):
    async with external_conversation("ask git push || touch pushed") as id:
        [question] = (await wait_until_idle(log, id)).pending
        edit = {"approved": True, "arguments": {"command": "touch edited"}}
        await append_event(log, id, "user.approval", action_id=question.id, **edit)
        assert (await wait_until_idle(log, id)).result == "[reject_once]"
    assert [path.name for path in workspace.iterdir()] == ["puppet.py"]


async def test_an_external_agents_failures_are_reported(log, workspace, external_conversation):
    async with external_conversation("say Hello.", agent="other") as id:
        assert "Add [agents.other]" in (await wait_until_idle(log, id)).failure.message
    (workspace / "puppet.py").write_text("raise SystemExit('Log in first.')")
    async with external_conversation("say Hello.") as id:
        assert "It did not start: Log in first." in (await wait_until_idle(log, id)).failure.message


@pytest.mark.parametrize(
    ("tool_call", "tool", "arguments"),
    [
        (
            {"kind": "execute", "rawInput": {"command": ["sh", "-c", "a b"]}},
            "terminal",
            {"command": "sh -c 'a b'"},
        ),
        ({"kind": "execute", "title": "ls"}, "terminal", {"command": "ls"}),
        ({"kind": "execute", "rawInput": {"script": "ls"}}, "guest", {"kind": "execute"}),
        (
            {"content": [{"type": "diff", "path": "/a", "newText": "x"}]},
            "file_editor",
            {"command": "create"},
        ),
        (
            {"kind": "delete", "locations": [{"path": "/a"}, {"path": "/b"}]},
            "guest",
            {"writes": ["/a", "/b"]},
        ),
        ({"rawInput": {"command": "create", "path": "/a"}}, "guest", {"writes": ["/a"]}),
        ({"rawInput": {"command": "git push", "path": "/a"}}, "terminal", {"command": "git push"}),
        ({"rawInput": {"command": "make"}}, "terminal", {"command": "make"}),
        ({"kind": "read", "rawInput": {"file_path": "/a"}}, "guest", {"reads": ["/a"]}),
    ],
)
def test_a_request_is_mapped_to_the_closest_tool_call(tool_call, tool, arguments):
    call = as_call({"toolCallId": "c"} | tool_call)
    assert (call.tool, call.arguments | arguments) == (tool, call.arguments)


@pytest.mark.parametrize(
    "line",
    ["POST /v1/files", "POST /v1/messages/../files", "DELETE /models", "POST http://a/messages"],
)
def test_the_model_route_forwards_only_model_requests(line):
    assert (
        ModelProxyRoute("https://a", "x-api-key", KEY).request(f"{line} HTTP/1.1\r\n\r\n".encode())
        is None
    )


async def test_a_provider_that_does_not_respond_is_reported(monkeypatch):
    monkeypatch.setattr(proxy, "CONNECT_SECONDS", 0.1)
    ours, theirs = socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        egress = proxy.EgressProxy()
        egress.model = ModelProxyRoute(
            f"https://127.0.0.1:{silent.getsockname()[1]}", "x-api-key", KEY
        )
        egress.accept(*await asyncio.open_connection(sock=theirs))
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(b"POST /messages HTTP/1.1\r\n\r\n")
        assert (await reader.read()).endswith(b"cannot reach 127.0.0.1: no answer.\n")
        writer.close()
        await egress.close()
