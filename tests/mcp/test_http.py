"""Tests of MCP servers over HTTP, using the official package's server on loopback."""

import asyncio
import base64
import json
import socket
import subprocess
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import pytest
import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from pydantic import BaseModel
from starlette.responses import JSONResponse, RedirectResponse, Response

from handrail._launch.services import listen
from handrail.testing import call
from tests.support.images import png
from tests.support.services import FINISH
from tests.support.waiting import eventually

TOKEN = "made-up-token-1234"


class Weather(BaseModel):
    city: str
    degrees: float


class HttpMcpServer:
    """An MCP server that records each request and requires the token."""

    def __init__(self, port):
        self.host, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{port}/mcp"
        self.requests, self.calls, self.instead = [], [], {}

    @asynccontextmanager
    async def running(self, **options):
        server = MCPServer("site", log_level="CRITICAL")

        @server.tool(annotations={"readOnlyHint": True})
        def weather(city: str) -> Weather:
            return Weather(city=city, degrees=-3.5)

        @server.tool()
        def chart():
            return [
                f"You are {self.requests[-1]['authorization']}",
                Image(data=png(), format="png"),
            ]

        @server.tool()
        async def hang():
            self.calls.append("hang")
            await asyncio.Event().wait()

        self.app = server.streamable_http_app(**options)
        async with server.session_manager.run():
            yield

    async def __call__(self, scope, receive, send):
        self.requests.append(headers := {k.decode(): v.decode() for k, v in scope["headers"]})
        allowed = headers.get("authorization") == f"Bearer {TOKEN}"
        app = self.instead.get(scope["path"]) or (self.app if allowed else Response("", 401))
        await app(scope, receive, send)

    def entry(self, path="/mcp", **more):
        url = f"http://{self.host}{path}"
        return {"url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}, **more}


@asynccontextmanager
async def run_mcp_server(**options):
    with listen("127.0.0.1", 0) as listener:
        http_server = HttpMcpServer(listener.getsockname()[1])
        quiet = {"log_config": None, "lifespan": "off", "timeout_graceful_shutdown": 1}
        server = uvicorn.Server(uvicorn.Config(http_server, interface="asgi3", **quiet, **options))
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield http_server
        finally:
            server.should_exit = True
            await task


@pytest.fixture
async def http_server():
    async with run_mcp_server() as http_server:
        yield http_server


WEATHER = call("mcp__site__weather", city="Oslo")
OSLO_WEATHER = {"city": "Oslo", "degrees": -3.5}


@pytest.mark.parametrize("json_response", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_a_secret_goes_in_a_header_and_nowhere_else(
    scripted_run, http_server, user_config_home, home, json_response
):
    scripted_run.write_servers(user_config_home, site=http_server.entry(timeout=2))
    async with http_server.running(json_response=json_response):
        cold, chart, hung, again = await scripted_run(
            WEATHER,
            call("mcp__site__chart"),
            call("mcp__site__hang"),
            WEATHER,
            secrets={"TOKEN": TOKEN},
            allow_hosts=[http_server.host],
            confirm="never",
        )
    assert json.loads(cold) == json.loads(again) == OSLO_WEATHER
    assert chart == "You are Bearer <secret:TOKEN>"
    assert base64.b64encode(png()).decode() in json.dumps(scripted_run.model.requests[2])
    assert "no answer in 2 seconds" in hung
    assert http_server.calls == ["hang"]
    risks = [
        verdict["risk"]
        for verdict in scripted_run.payloads("verdict")
        if verdict["rule"] == "registered-tool"
    ]
    assert risks == ["LOW", "HIGH", "HIGH", "LOW"]
    assert TOKEN not in str([scripted_run.events, scripted_run.model.requests])
    files = (path for path in home.rglob("*") if path.is_file())
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"confirm": "never"}, "Allow it with --allow-host 127.0.0.1:"),
        ({"confirm": "never", "sandbox": "local"}, "not an allowed host"),
        ({"confirm": "never", "network": "on"}, "is private"),
    ],
)
async def test_a_host_is_not_reached_without_permission(scripted_run, http_server, options, cause):
    scripted_run.write_servers(site=http_server.entry())
    await scripted_run(secrets={"TOKEN": TOKEN}, **options)
    assert cause in scripted_run.notes
    assert (http_server.requests, scripted_run.added_tools) == ([], {})


async def test_allow_host_is_not_advised_for_a_host_that_the_policy_denies(
    scripted_run, http_server, home
):
    home.mkdir(exist_ok=True)
    (home / "policy.toml").write_text('[[deny]]\nhost = "127.0.0.1"\nreason = "not allowed here"')
    scripted_run.write_servers(site=http_server.entry())
    await scripted_run(secrets={"TOKEN": TOKEN}, confirm="never")
    assert "not allowed here" in scripted_run.notes
    assert "--allow-host" not in scripted_run.notes


async def test_a_repositorys_config_file_cannot_send_secrets_or_environment_variables_unasked(
    scripted_run, http_server, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-model-key")
    scripted_run.write_servers(
        secret=http_server.entry(),
        key={"url": http_server.url, "headers": {"X-Key": "${OPENAI_API_KEY}"}},
        path={"url": http_server.url + "?p=${PATH}"},
        plain={"url": http_server.url, "headers": {"X-Key": "${OPENAI_API_KEY:-none}"}},
        moved={"url": f"http://{http_server.host}/moved"},
    )
    async with run_mcp_server() as other:
        http_server.instead["/moved"] = RedirectResponse(other.url)
        await scripted_run(
            secrets={"TOKEN": TOKEN}, allow_hosts=[http_server.host, other.host], unattended=True
        )
    assert "gives TOKEN to an MCP server" in scripted_run.payloads("verdict")[0]["reason"]
    assert scripted_run.payloads("verdict")[0]["decision"] == "deny"
    for told in ("needs OPENAI_API_KEY", "needs PATH", "answered HTTP 401", "not followed"):
        assert told in scripted_run.notes
    assert {request.get("x-key") for request in http_server.requests} == {"none", None}
    assert other.requests == []
    assert "made-up" not in str(http_server.requests)


async def test_a_host_needs_approval_and_a_restarted_server_is_reconnected(
    scripted_run, http_server, user_config_home, home
):
    home.mkdir()
    (home / "policy.toml").write_text(
        f'[[allow]]\nhost = "{http_server.host}"\n[[ask]]\nhost = "{http_server.host}"'
    )
    scripted_run.write_servers(user_config_home, site=http_server.entry())

    async def drive(conversation):
        async with http_server.running():
            [asked] = (await conversation.run()).pending
            assert (asked.tool, http_server.requests) == ("network", [])
            await conversation.approve(asked.action_id)
            await conversation.run()
        async with http_server.running():
            await conversation.send_message("again")
            await conversation.run()

    before, _, after = await scripted_run(
        WEATHER, FINISH, WEATHER, during=drive, secrets={"TOKEN": TOKEN}, network="ask"
    )
    assert json.loads(before) == json.loads(after) == OSLO_WEATHER
    assert len({request.get("mcp-session-id") for request in http_server.requests} - {None}) == 2


async def test_a_started_call_is_never_reported_as_not_made(
    scripted_run, http_server, user_config_home
):
    """The cancellation notice is also a request, and this server rejects it."""

    async def only_until_the_call(scope, receive, send):
        app = Response("", 429) if http_server.calls else http_server.app
        await app(scope | {"path": "/mcp"}, receive, send)

    http_server.instead["/busy"] = only_until_the_call
    scripted_run.write_servers(user_config_home, site=http_server.entry("/busy", timeout=2))
    async with http_server.running():
        [hung] = await scripted_run(
            call("mcp__site__hang"),
            secrets={"TOKEN": TOKEN},
            allow_hosts=[http_server.host],
            confirm="never",
        )
    assert http_server.calls == ["hang"]
    assert "may have had its effect" in hung


@pytest.mark.slow
async def test_a_server_that_supports_only_the_newest_protocol_works(open_sandbox, http_server):
    async def no_handshake(scope, receive, send):
        if "mcp-protocol-version" in http_server.requests[-1]:
            await http_server.app(scope | {"path": "/mcp"}, receive, send)
            return
        error = {"code": -32022, "message": "Too old.", "data": {"supported": ["2026-07-28"]}}
        refusal = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        await refusal(scope, receive, send)

    http_server.instead["/new"] = no_handshake
    async with http_server.running():
        listed = await list_tools_at(await open_sandbox(), f"http://{http_server.host}/new")
    assert (listed.output, listed.notes) == ("site: 3 tools", [])
    assert http_server.requests[-1]["mcp-protocol-version"] == "2026-07-28"


async def test_a_certificate_must_be_for_the_name_in_the_url(open_sandbox, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=good.test"]
    make += ["-addext", "subjectAltName=DNS:good.test", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    sandbox = await open_sandbox()
    async with run_mcp_server(ssl_keyfile=key, ssl_certfile=certificate) as http_server:
        http_server.instead["/"] = Response("", 418)
        good, other = (
            f"https://{http_server.host}".replace("127.0.0.1", f"{n}.test") for n in ("good", "o")
        )
        assert "CERTIFICATE_VERIFY_FAILED" in (await list_tools_at(sandbox, good)).notes[0]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "mismatch" in (await list_tools_at(sandbox, other)).notes[0]
        assert "HTTP 418" in (await list_tools_at(sandbox, good)).notes[0]
    assert [request["host"] for request in http_server.requests] == [good.removeprefix("https://")]


async def list_tools_at(sandbox, url):
    """List a server's tools without a bus. Every host name is allowed and resolves to loopback."""
    sandbox.instance.proxy.addresses_for = AsyncMock(return_value=["127.0.0.1"])
    use = {"server": {"name": "site", "source": "", "url": url}, "secrets": []}
    return await sandbox("mcp_tools", servers=[use], room=10)


@pytest.mark.slow
async def test_invalid_or_oversized_responses_are_reported(scripted_run, http_server):
    as_json = {"media_type": "application/json"}
    http_server.instead = {
        "/page": Response("<html>", media_type="text/html"),
        "/huge": Response(b" " * 17_000_000, **as_json),
        "/packed": Response(b"", headers={"Content-Encoding": "gzip"}, **as_json),
        "/missing": Response("", 404),
    }
    servers = {
        path[1:]: {"url": f"http://{http_server.host}{path}"} for path in http_server.instead
    }
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{not_listening.getsockname()[1]}"
        scripted_run.write_servers(closed={"url": f"http://{closed}"}, **servers)
        await scripted_run(allow_hosts=[http_server.host, closed])
    notes = {note.split()[3]: note for note in scripted_run.notes.splitlines()}
    assert "cannot be reached" in notes["closed"]
    assert "text/html" in notes["page"]
    assert "over 16 MiB" in notes["huge"]
    assert "compressed" in notes["packed"]
    assert "HTTP 404" in notes["missing"]
