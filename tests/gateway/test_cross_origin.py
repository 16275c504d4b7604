"""Tests of the Host and Origin checks and the security headers.

Every request goes to the test's own gateway on loopback. Only its headers name other hosts.
"""

import aiohttp
import pytest
from starlette.datastructures import Headers

from handrail._settings import load
from handrail_gateway.auth.origin_check import SAFE_HEADERS, OriginCheckMiddleware
from handrail_gateway.config import GatewayConfig
from handrail_schemas.errors import InvalidInputError
from tests.support.gateway import request_api, run_gateway

APP = "https://app.test"
PREFLIGHT = {
    "Access-Control-Request-Method": "DELETE",
    "Access-Control-Request-Headers": "authorization,content-type",
}


async def test_only_known_host_names_are_served_except_for_health_probes():
    ours = ["localhost", "LOCALHOST.:80", "127.0.0.1:1", "[::1]:8400", "gw.test", "a.corp.test:443"]
    others = ["evil.test", "gateway", "localhost.evil.test", "127.0.0.1.evil.test", "xcorp.test"]
    others += ["evil.test/.corp.test", "localhost@evil.test", "localhost:x"]
    async with run_gateway(gateway_hosts="GW.test, *.corp.test") as served:
        http = served.client("key")
        for host in ours + others:
            paths = ("keys", "/openapi.json", "/alive", "/ready")
            found = [(await request_api(http, "GET", p, headers={"Host": host}))[0] for p in paths]
            assert found == ([200] * 4 if host in ours else [403, 403, 200, 200]), host


@pytest.mark.parametrize(
    ("hosts", "host", "answered"),
    [([], "gateway:8400", True), ([], "evil.test", False), (["*"], "evil.test", True)],
)
def test_beyond_loopback_a_service_name_is_an_accepted_host(hosts, host, answered):
    browsers = OriginCheckMiddleware(
        None, GatewayConfig({}, "key", "t", hosts, True, [], 1, 1, None)
    )
    assert (browsers._rejection(Headers({"host": host})) is None) == answered


@pytest.mark.parametrize("listed", [None, APP])
async def test_other_sites_are_refused_unless_listed(listed):
    async with run_gateway(gateway_origins=listed) as served:
        http = served.client("key")
        stream = (
            f"conversations/{(await request_api(http, 'POST', 'conversations', json={}))[1]['id']}"
        )
        for origin in (served.url, APP, f"{APP}.evil.test", "http://127.0.0.1:1", "null"):
            allowed, headers = origin in (served.url, listed), {"Origin": origin}
            echo = origin if origin == listed else None
            async with http.get("keys", headers=headers) as answer:
                assert answer.status == (200 if allowed else 403)
                assert answer.headers.get("Access-Control-Allow-Origin") == echo
            async with served.client(None).options("keys/a", headers=headers | PREFLIGHT) as answer:
                assert (answer.ok, answer.headers.get("Access-Control-Allow-Origin")) == (
                    bool(echo),
                    echo,
                )
            if allowed:
                await (await http.ws_connect(f"{stream}/stream", origin=origin)).close()
            else:
                with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                    await http.ws_connect(f"{stream}/stream", origin=origin)


async def test_responses_and_errors_have_security_headers():
    async with run_gateway() as served:
        for key, path in [("key", "keys"), ("key", "missing"), (None, "keys"), (None, "/alive")]:
            async with served.client(key).get(path) as answer:
                assert {name: answer.headers.get(name) for name in SAFE_HEADERS} == SAFE_HEADERS
                assert "Server" not in answer.headers


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GATEWAY_ORIGINS", "*"),
        ("GATEWAY_ORIGINS", f"{APP}/"),
        ("GATEWAY_HOSTS", "gw.test:443"),
        ("TENANTS", "a,../b"),
        ("MODEL_ENDPOINTS", "models.test/v1"),
    ],
)
def test_a_setting_that_would_never_match_is_refused(name, value, monkeypatch):
    monkeypatch.setenv(f"HANDRAIL_{name}", value)
    with pytest.raises(InvalidInputError, match=f"HANDRAIL_{name} is not valid"):
        load()
