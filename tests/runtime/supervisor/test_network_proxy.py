"""Tests of the network proxy, against a loopback server that each test starts."""

import io
import shutil
import zipfile

import pytest
from aiohttp import web
from uv import find_uv_bin

from handrail._launch.service_context import ServiceContext
from handrail._launch.services import SERVICES
from handrail._settings import load
from handrail_runtime.supervisor.network.proxy import is_public
from handrail_schemas.fold.summary import summarize
from handrail_schemas.policy.verdicts import signed_bytes
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.folders import write
from tests.support.sandboxes import CONFINED, on_sandboxes, sandbox_kind_fixture
from tests.support.services import (
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)

kind = sandbox_kind_fixture(*CONFINED)

WHEEL = "sample-1.0-py3-none-any.whl"
LARGE = bytes(range(256)) * 8192


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("sample.py", "")
        archive.writestr(
            "sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n"
        )
        archive.writestr(
            "sample-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        archive.writestr("sample-1.0.dist-info/RECORD", "")
    return data.getvalue()


@pytest.fixture
async def server(use_sandbox):
    """A package index on 127.0.0.2, because 127.0.0.1 would be the sandbox's own address."""

    async def serve(request):
        runner.asked.append(request.path)
        if request.path == "/large":
            return web.Response(body=LARGE)
        if request.path.endswith(".whl"):
            return web.Response(body=wheel())
        return web.Response(text=f'<a href="/{WHEEL}">{WHEEL}</a>', content_type="text/html")

    class Runner(web.ServerRunner):
        pass

    await (runner := Runner(web.Server(serve), shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.2", 0).start()
    runner.asked, runner.host = [], f"127.0.0.2:{runner.addresses[0][1]}"
    yield runner
    await runner.cleanup()


CONNECT = "exec 5<>/dev/tcp/127.0.0.1/31280"
STATUS = "head -1 <&5 | cut -d ' ' -f 2-"


def fetch(host):
    return sh(f"{CONNECT} && printf 'GET http://{host}/plain HTTP/1.1\\r\\n\\r\\n' >&5 && {STATUS}")


def tunnel(host):
    opening = f"printf 'CONNECT {host} HTTP/1.1\\r\\n\\r\\n' >&5 && read -u 5 && read -u 5"
    request = "printf 'GET /tunnel HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' >&5"
    return sh(f"{CONNECT} && {opening} && {request} && {STATUS}")


@on_sandboxes("bwrap", "docker:python")
async def test_an_install_from_an_allowed_host_works(log, workspace, server):
    (workspace / ".venv").mkdir()
    shutil.copy(find_uv_bin(), workspace / ".venv")
    index = f"--index-url http://{server.host}/simple"
    script = [sh(f".venv/uv pip install -q --python python3 --target site {index} sample"), FINISH]
    settings = {"allow_hosts": [server.host], "confirm": "never", "checkpoints": False}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    assert (workspace / "site/sample.py").exists(), tool_results(model)


async def test_an_allowed_host_is_reached_and_nothing_else_is(log, workspace, server):
    other = server.host.replace(".2:", ".3:")
    around = sh(f"echo > /dev/tcp/{server.host.replace(':', '/')}")
    script = [fetch(server.host), tunnel(server.host), fetch(other), around, FINISH]
    settings = {"allow_hosts": [server.host], "confirm": "never"}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    assert (tool_results(model)[:2], server.asked) == (
        ["200 OK\n[exit code 0]"] * 2,
        ["/plain", "/tunnel"],
    )
    assert "is not an allowed host" in tool_results(model)[2]
    assert "refused" in tool_results(model)[3]
    events = await read_events(log, id)
    decisions = {each["action_id"]: each["decision"] for each in payloads(events, "verdict")}
    asked = [
        (each["host"], decisions[each["action_id"]]) for each in payloads(events, "connection")
    ]
    assert asked == [("127.0.0.2", "allow"), ("127.0.0.3", "deny")]


@pytest.fixture
def ask_policy(server, home):
    """An operator's policy that allows the server's private address if the user approves."""
    write(home, {"policy.toml": f"[[allow]]\nhost='{server.host}'\n[[ask]]\nhost='*'"})


async def test_a_host_approval_survives_a_restart_and_is_asked_only_once(
    log, workspace, server, ask_policy
):
    script = [fetch(server.host), sh("kill -9 -1"), fetch(server.host), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script, network="ask", confirm="never") as (
            id,
            model,
        ),
    ):
        async with run_services(log, "runtime", together=False):
            summary = summarize(await wait_until_idle(log, id))
        [question] = summary.pending
        assert (summary.status, question.tool, server.asked) == (
            "waiting_for_confirmation",
            "network",
            [],
        )
        await append_event(log, id, "user.approval", action_id=question.action_id, approved=True)
        async with run_services(log, "runtime"):
            assert (await wait_until_idle(log, id)).status == "finished"
    assert [tool_results(model)[n][:3] for n in (0, 2)] == ["200", "200"]
    assert len(payloads(await read_events(log, id), "connection")) == 2


@pytest.mark.parametrize("answer", ["approval", "message", "interrupt", "settings"])
async def test_anything_but_an_approval_refuses_the_host(
    log, workspace, server, ask_policy, answer
):
    script = [fetch(server.host), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, network="ask") as (id, _),
    ):
        question = (await wait_until_idle(log, id)).question
        await append_event(
            log,
            id,
            f"user.{answer}",
            action_id=question.id,
            approved=False,
            text="No.",
            network="off",
        )
        await wait_until_idle(log, id)
    notes = payloads(await read_events(log, id), "observation")[0]["notes"]
    assert ("No connection to 127.0.0.2" in notes[-1], server.asked) == (True, [])


async def test_a_served_runtime_lets_no_conversation_open_a_private_address(log, workspace, server):
    context = ServiceContext(log, load(), roots=[workspace], together=True)
    settings = {"network": "on", "allow_hosts": [server.host]}
    async with (
        run_services(log, "agent", "security"),
        SERVICES["runtime"](context),
        scripted_conversation(log, workspace, [fetch(server.host), FINISH], **settings) as (
            id,
            model,
        ),
    ):
        await wait_until_idle(log, id)
    assert ("403 Private address" in tool_results(model)[0], server.asked) == (True, [])


async def test_a_policy_that_turns_the_network_off_leaves_no_proxy(log, workspace, server):
    write(workspace, {".handrail/policy.toml": "network = 'off'"})
    script, settings = (
        [tunnel(server.host), FINISH],
        {"network": "on", "allow_hosts": [server.host]},
    )
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    assert ("Connection refused" in tool_results(model)[0], server.asked) == (True, [])


async def test_garbage_gets_a_400_and_an_unsigned_verdict_no_connection(
    log, workspace, server, monkeypatch
):
    monkeypatch.setattr("handrail_security.service.signed_bytes", _unsigned_for_hosts)
    garbage = sh(
        "exec 5<>/dev/tcp/127.0.0.1/31280; printf 'GET \\xff\\r\\n\\r\\n' >&5; head -1 <&5"
    )
    script, settings = [garbage, fetch(server.host), FINISH], {"allow_hosts": [server.host]}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="never", **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    assert "400 Bad request" in tool_results(model)[0]
    assert ("was not signed" in tool_results(model)[1], server.asked) == (True, [])


def _unsigned_for_hosts(tenant, conversation, verdict):
    return b"" if verdict.rule == "allowed-host" else signed_bytes(tenant, conversation, verdict)


@on_sandboxes("docker:debian", "docker:busybox", "docker:dash")
async def test_many_connections_at_once_carry_their_bytes_and_leave_nothing(
    log, workspace, server, kind
):
    """In each of these images, a different program listens on the proxy's port."""
    get = {
        "docker:debian": f"({CONNECT}; printf 'GET %s HTTP/1.0\\r\\n\\r\\n' $u >&5; "
        "sed '1,/^\\r/d' <&5)",
        "docker:busybox": "wget -qO- $u",
        "docker:dash": "python -c 'import sys, urllib.request as r; "
        "sys.stdout.buffer.write(r.urlopen(sys.argv[1]).read())' $u",
    }[kind]
    many = f"u=http://{server.host}/large; for n in 1 2 3 4 5 6; do {get} > $n & done; wait"
    gone = "until [ $(ls /run/shell/links | wc -l) = 1 ]; do sleep .1; done; echo gone"
    # A connection that closes before it is answered must be released well before the proxy's own
    # timeout.
    dropped = "nc 127.0.0.1 31280 </dev/null" if "busybox" in kind else "true"
    script = [sh(many, timeout=50), sh(f"{dropped}; {gone}", timeout=20), FINISH]
    settings = {"allow_hosts": [server.host], "confirm": "never", "checkpoints": False}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    assert [(workspace / n).read_bytes() == LARGE for n in "123456"] == [True] * 6, tool_results(
        model
    )
    assert tool_results(model)[1].startswith("gone")


def test_which_addresses_are_public():
    """These addresses are only classified. Nothing connects to them."""
    private = "127.0.0.1 10.0.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fe80::1%lo fd00::1"
    wrapped = "::ffff:127.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::"
    assert not any(map(is_public, f"{private} {wrapped}".split()))
    assert all(map(is_public, ["11.0.0.1", "::ffff:11.0.0.1", "2a00::1"]))
