"""Tests of portals, which connect a browser to a real sandbox through a real gateway."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_bus.nats.queries import ask as ask_bus
from handrail_core.conversations import ConversationStore
from handrail_gateway.portals import tokens
from handrail_schemas import subjects
from handrail_schemas.api.keys import CreateApiKeyRequest
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.payloads import SandboxPortalDestination
from handrail_schemas.limits import MIB
from handrail_schemas.rpc.tunnels import TunnelOpenReply, TunnelOpenRequest
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.gateway import bearer, request_api, run_gateway
from tests.support.sandboxes import ALL_SANDBOXES, on_sandboxes
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
)
from tests.support.waiting import eventually

SERVER = """
import asyncio, pathlib
from aiohttp import web

async def echo(request):
    seen = {name.lower(): value for name, value in request.headers.items()}
    answer = web.json_response([request.method, request.raw_path, seen])
    answer.headers.extend([("Set-Cookie", "own=1"), ("Set-Cookie", "handrail_pass=planted")])
    answer.headers["X-Accel-Redirect"] = "/internal"
    return answer

async def silent(request):
    pathlib.Path("asked").touch()
    await asyncio.Future()

async def mirror(request):
    return web.Response(body=await request.content.read())

async def endless(request):
    await (answer := web.StreamResponse()).prepare(request)
    try:
        while True:
            await answer.write(b"more\\n")
            await asyncio.sleep(0.02)
    finally:
        pathlib.Path("hung-up").touch()

async def socket(request):
    await (peer := web.WebSocketResponse(protocols=["chat"])).prepare(request)
    async for message in peer:
        if message.data == "bye":
            await peer.close(code=4001, message=b"as you wish")
        else:
            await (peer.send_str if type(message.data) is str else peer.send_bytes)(message.data)
    return peer

app = web.Application()
for f in (echo, silent, mirror, endless, socket):
    app.router.add_route("*", f"/{f.__name__}", f)
web.run_app(app, host="127.0.0.1", port=8000, print=lambda _: pathlib.Path("up").touch())
"""
SERVE = sh(f"{sys.executable} server.py & until [ -e up ]; do sleep .05; done")


class PortalClient:
    """Visits a portal as a browser would, except that it does not resolve the host name."""

    def __init__(self, http, gateway, url):
        self.url, self._http, self._gateway = URL(url), http, URL(gateway)
        self.headers = {"Host": self.url.host_port_subcomponent}

    def at(self, path):
        return URL(f"{self._gateway}{path}", encoded=True)

    def request(self, method, path, headers=None, **how):
        headers = self.headers | {"Authorization": ""} | (headers or {})
        return self._http.request(method, self.at(path), headers=headers, **how)

    def socket(self, path, **how):
        return self._http.ws_connect(self.at(path), headers=self.headers, **how)

    async def get(self, path, **headers):
        async with self.request("GET", path, headers) as response:
            return response.status, await response.text()

    async def enter(self):
        async with self.request("GET", self.url.raw_path_qs) as response:
            self.cookie = response.cookies["handrail_pass"]
        self.headers["Cookie"] = f"handrail_pass={self.cookie.value}"
        return self


@pytest.fixture
def visit(http, gateway):
    async def visit(id, headers=None, port=8000):
        route, body = f"conversations/{id}/portals", {"to": "port", "port": port}
        status, answer = await request_api(http, "POST", route, json=body, headers=headers)
        assert status == 201, answer
        return PortalClient(http, gateway, answer["url"])

    return visit


@asynccontextmanager
async def served(log, workspace, *more, **settings):
    (workspace / "server.py").write_text(SERVER)
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [SERVE, *more, FINISH], **settings) as (id, _),
    ):
        await (eventually((workspace / "begun").exists) if more else wait_until_idle(log, id))
        yield id


async def test_requests_and_sockets_are_forwarded_while_an_action_runs(log, workspace, visit):
    async with served(log, workspace, sh(BLOCKING_COMMAND)) as id:
        visitor = await (await visit(id)).enter()
        assert (visitor.cookie["httponly"], visitor.cookie["samesite"]) == (True, "strict")
        cookies = {"Cookie": f"a=1; handrail_pass=tossed; {visitor.headers['Cookie']}; b=2"}
        async with visitor.request("PATCH", "/echo?q=%2F%20", cookies) as response:
            method, path, headers = await response.json()
            assert response.headers.getall("Set-Cookie") == ["own=1"]
            assert "X-Accel-Redirect" not in response.headers
        assert (method, path, headers["cookie"]) == ("PATCH", "/echo?q=%2F%20", "a=1; b=2")
        assert headers["host"] == visitor.headers["Host"]

        data = os.urandom(MIB - 100)

        async def pieces():
            for _ in range(5):
                yield data

        for body, whole in ((data, data), (pieces(), data * 5)):
            async with visitor.request("POST", "/mirror", data=body) as response:
                assert await response.read() == whole
        async with visitor.request("GET", "/endless") as response:
            assert await response.content.readline() == b"more\n"
            response.close()
        await eventually((workspace / "hung-up").exists)

        async with visitor.socket("/socket", protocols=["other", "chat"]) as socket:
            assert socket.protocol == "chat"
            await socket.send_str("h\xe9llo")
            await socket.send_bytes(data)
            await socket.send_str("bye")
            said = [(await socket.receive())[1:] for _ in range(3)]
        assert said == [("h\xe9llo", ""), (data, ""), (4001, "as you wish")]
        with pytest.raises(aiohttp.WSServerHandshakeError, match="502"):
            await visitor.socket("/echo")

        (workspace / "go").touch()
        assert (await wait_until_idle(log, id)).status == "finished"
    events = await read_events(log, id)
    assert payloads(events, "portal") == [
        {"to": "port", "port": 8000, "by": "(key HANDRAIL_API_KEY)"}
    ]
    assert "a person opens port 8000" in [each["reason"] for each in payloads(events, "verdict")]


async def test_a_portal_cookie_is_limited_to_one_portal_one_site_and_its_keys_lifetime(
    log, workspace, visit, http, monkeypatch
):
    keyring = ApiKeyStore(log.connection)
    keys = [
        await keyring.create("default", CreateApiKeyRequest(name="n", role=r))
        for r in ("observe", "operate")
    ]
    async with served(log, workspace) as id:
        how = {"json": {"to": "port", "port": 8000}, "headers": bearer(keys[0].key)}
        assert (await request_api(http, "POST", f"conversations/{id}/portals", **how))[0] == 403
        visitor, other = await visit(id, bearer(keys[1].key)), await visit(id, port=8001)
        ticket = visitor.url.query["ticket"]
        for path in ("/echo", "/", "/api/v1/site"):
            assert (await visitor.get(path, **bearer("key")))[0] == 403
        assert (await visitor.get("/echo", Cookie=f"handrail_pass={ticket}"))[0] == 403
        assert (await other.get(visitor.url.raw_path_qs))[0] == 403
        await visitor.enter()
        assert (await other.get("/", Cookie=visitor.headers["Cookie"]))[0] == 403
        assert (await visitor.get("/echo"))[0] == 200
        for foreign in ({"Origin": str(other.url.origin())}, {"Sec-Fetch-Site": "same-site"}):
            assert (await visitor.get("/echo", **foreign))[0] == 403
        origin = {"Origin": str(visitor.url.origin())}
        assert (await request_api(http, "GET", "site", headers=origin))[0] == 403

        await other.enter()
        assert await other.get("/") == (502, "Nothing answers at port 8001 in the sandbox.")
        monkeypatch.setitem(tokens._SECONDS, "ticket", -1)
        assert "too old" in (await other.get(other.url.raw_path_qs))[1]

        async with visitor.socket("/socket") as socket:
            unanswered = asyncio.create_task(visitor.get("/silent"))
            await eventually((workspace / "asked").exists)
            await keyring.revoke("default", keys[1].id)
            assert (await unanswered)[0] == 401
            assert (await socket.receive()).type.name.startswith("CLOSE")
        assert (await visitor.get("/echo"))[0] == 401


async def test_opening_a_preview_does_not_stop_the_previewed_server(log, workspace, visit):
    (workspace / "server.py").write_text(SERVER)
    steps = [sh(f"git init -q; {SERVE.arguments['command']}"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, steps, confirm="never") as (id, _),
    ):
        await wait_until_idle(log, id)
        status, text = await (await (await visit(id)).enter()).get("/echo")
        assert status == 200, text


async def test_the_runtime_connects_only_to_what_was_opened(log, workspace, visit):
    async with served(log, workspace) as id:
        state = await ConversationStore(log).load(id)

        async def dial(conversation):
            where = SandboxPortalDestination(to="port", port=8000)
            asked = TunnelOpenRequest(
                conversation=conversation, sandbox_id=state.sandbox.id, destination=where
            )
            subject = subjects.portal(log.tenant, state.sandbox.host)
            return await ask_bus(log.connection, "runtime", subject, asked, TunnelOpenReply)

        with pytest.raises(ServiceUnavailableError, match="Open this again"):
            await dial(id)
        await visit(id)
        assert await dial(id)
        with pytest.raises(ServiceUnavailableError, match="Open this again"):
            await dial(id[:-1])


async def test_an_unsigned_verdict_does_not_open_a_portal(log, workspace):
    async with run_services(log, "runtime"):
        async with (
            run_services(log, "agent", "security"),
            scripted_conversation(log, workspace, [FINISH]) as (id, _),
        ):
            await wait_until_idle(log, id)
        await append_event(log, id, "user.portal", to="port", port=1, by="ann")
        *_, asked = await read_events(log, id)
        forged = payloads(await read_events(log, id), "verdict")[0] | {"action_id": asked.event_id}
        await append_event(log, id, "security.verdict", **forged)

        async def answer():
            return payloads(await read_events(log, id), "opened")

        await eventually(answer)
        assert "was not signed" in (await answer())[0]["problem"]


async def test_a_portal_starts_a_new_sandbox_and_the_old_cookie_gets_an_error(
    log, workspace, visit
):
    async with served(log, workspace) as id:
        old = await (await visit(id)).enter()
    async with run_services(log):
        assert await old.get("/echo") == (
            502,
            "The sandbox has ended. Open this again from the console.",
        )
        new = await (await visit(id)).enter()
        assert (new.url.host, "Nothing answers" in (await new.get("/"))[1]) == (old.url.host, True)
        assert (await wait_until_idle(log, id)).status == "finished"


@pytest.mark.parametrize(
    ("policy", "sandbox", "body", "status", "cause"),
    [
        (
            "[[deny]]\ntool = 'portal'\nreason = 'not here'",
            "bwrap",
            {},
            403,
            "forbids it: not here",
        ),
        ("", "local", {}, 403, "without a sandbox, the desktop would be open"),
        ("", "bwrap", {"port": 80}, 422, "give a port with `port`"),
        ("", "bwrap", {"to": "port", "port": 65536}, 422, "port:"),
    ],
)
async def test_invalid_portal_requests_are_refused(
    log, workspace, http, tmp_path, policy, sandbox, body, status, cause
):
    (tmp_path / "policy.toml").write_text(policy)
    async with (
        run_services(log, policy=tmp_path / "policy.toml", sandbox=sandbox),
        scripted_conversation(log, workspace, [FINISH], sandbox=sandbox) as (id, _),
    ):
        await wait_until_idle(log, id)
        got = await request_api(
            http, "POST", f"conversations/{id}/portals", json={"to": "desktop"} | body
        )
        assert (got[0], cause in got[1]["detail"]) == (status, True), got
        assert (await wait_until_idle(log, id)).status == "finished"


async def test_portals_need_their_own_domain_when_the_gateway_is_not_on_loopback(log, workspace):
    body, named = {"to": "port", "port": 8000}, {"Host": "handrail.example.com"}
    async with served(log, workspace) as id:
        route = f"conversations/{id}/portals"
        async with run_gateway(gateway_hosts="*") as here:
            for host in (named, {"Host": "127.1"}):
                status, answer = await request_api(
                    here.client("key"), "POST", route, json=body, headers=host
                )
                assert (status, "HANDRAIL_PORTAL_URL" in answer["detail"]) == (409, True)
        flags = {"gateway_hosts": "*", "portal_url": "https://portals.example.net"}
        async with run_gateway(**flags) as one, run_gateway(**flags) as another:
            _, answer = await request_api(
                one.client("key"), "POST", route, json=body, headers=named
            )
            visitor = await PortalClient(another.client(""), another.url, answer["url"]).enter()
            assert visitor.url.host.endswith(".portals.example.net")
            assert (visitor.cookie["secure"], (await visitor.get("/echo"))[0]) == (True, 200)


@on_sandboxes(*ALL_SANDBOXES)
async def test_a_port_is_reached_in_every_kind_of_sandbox(
    log, workspace, visit, kind, use_sandbox, unused_tcp_port
):
    (workspace / "index.html").write_text("The shop")
    (workspace / "serve.pl").write_text(
        'use IO::Socket::INET; $s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", '
        r"Listen => 5); while ($c = $s->accept) { while (<$c>) { last if /^\r$/ } "
        r'print $c "HTTP/1.0 200 OK\r\n\r\nThe shop"; close $c }'
    )
    port = unused_tcp_port
    ways = "python3 -m http.server -b 127.0.0.1", "busybox httpd -f -p", "perl serve.pl"
    serve = "{ " + " || ".join(f"{way} {port}" for way in ways) + "; } &"
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh(serve), FINISH], confirm="never") as (id, _),
    ):
        await wait_until_idle(log, id)
        visitor = await (await visit(id, port=port)).enter()

        async def is_there():
            return "Nothing answers" not in (await visitor.get("/index.html"))[1]

        await eventually(is_there)
        status, page = await visitor.get("/index.html")
        if kind == "docker:dash":
            assert "needs bash or busybox" in page
        else:
            assert (status, page) == (200, "The shop")
