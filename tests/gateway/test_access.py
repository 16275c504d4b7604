"""Tests of every route in the application against each kind of caller."""

import asyncio
import gzip
import json
import re
from dataclasses import dataclass, field

import aiohttp
import pytest
from fastapi import FastAPI

from handrail_common.tasks import background
from handrail_gateway import app as service, console_routes
from handrail_gateway.auth import roles
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import PublishedEventBody
from tests.support.bus import append_event, wait_until_idle
from tests.support.gateway import request_api, run_gateway, unserved_app

ROLES = ["observe", "operate", "admin"]
MARKER = "zebra"
MESSAGE = {"kind": "message", "payload": {"text": "Go on."}}
ROUTES_WITHOUT_TENANT_DATA = (
    "secret-fingerprints",
    "folder",
    "site",
    "cluster",
    "/v1/models",
    "automations/{name}/runs",
)
DAILY = {"task": "Tidy up.", "schedule": {"cron": "0 9 1 1 *"}}


@dataclass
class Case:
    role: str
    request_options: dict = field(default_factory=dict)
    refusal: int | None = None
    """The status that a valid key gets, for a request that cannot succeed in this setup."""
    owned: bool = False
    """Whether `name` in the path refers to a resource that only our tenant has."""


CASES = {
    "POST conversations": Case("operate", {"json": {}}),
    "GET conversations": Case("observe", {"params": {"search": MARKER}}),
    "GET conversations/{id}": Case("observe"),
    "GET conversations/{id}/events": Case("observe"),
    "POST conversations/{id}/events": Case("operate", {"json": MESSAGE}),
    "PUT conversations/{id}/secrets/{name}": Case("operate", {"json": {"value": "made-up-value"}}),
    "GET secrets": Case("operate"),
    "GET secret-fingerprints": Case("operate"),
    "PUT secrets/{name}": Case("admin", {"json": {"value": "made-up-value"}}),
    "DELETE secrets/{name}": Case("admin", refusal=404),
    "POST conversations/{id}/portals": Case("operate", {"json": {"to": "port"}}, 422),
    "GET conversations/{id}/files": Case("observe"),
    "GET conversations/{id}/file": Case("observe", {"params": {"path": MARKER}}),
    "PUT conversations/{id}/file": Case("operate", {"params": {"path": "new"}, "data": b"new"}),
    "GET conversations/{id}/archive": Case("observe"),
    "GET conversations/{id}/changes": Case("observe"),
    "GET conversations/{id}/diff": Case("observe"),
    "POST conversations/{id}/forks": Case("operate", {"json": {}}),
    "POST conversations/{id}/rewinds": Case("operate", {"json": {"at": "step:9"}}, 422),
    "POST conversations/{id}/rewind-previews": Case("operate", {"json": {"at": "step:9"}}, 422),
    "POST conversations/{id}/reruns": Case("operate", {"json": {"to": "step:9"}}, 422),
    "GET conversations/{id}/requests/{step}": Case("observe", refusal=503),
    "WS conversations/{id}/stream": Case("observe"),
    "POST conversations/{id}/verifications": Case("observe", {"json": {}}),
    "GET conversations/{id}/export": Case("observe"),
    "POST imports": Case("operate", {"data": b"no export"}, 422),
    "DELETE conversations/{id}": Case("admin"),
    "PUT blobs/{digest}": Case("operate"),
    "WS heads/stream": Case("observe"),
    "WS stream": Case("observe"),
    "GET search": Case("observe", {"params": {"words": MARKER}}),
    "GET automations": Case("observe"),
    "PUT automations/{name}": Case("admin", {"json": DAILY}),
    "DELETE automations/{name}": Case("admin", owned=True),
    "GET automations/{name}/runs": Case("observe", owned=True),
    "POST automations/{name}/runs": Case("operate", {"json": {}}, owned=True),
    "GET subscriptions": Case("admin"),
    "PUT subscriptions/{name}": Case("admin", {"json": {"url": "https://other.invalid"}}, 422),
    "DELETE subscriptions/{name}": Case("admin", refusal=404),
    "GET /v1/models": Case("observe"),
    "GET /v1/models/{name:path}": Case("observe", refusal=404),
    "POST /v1/chat/completions": Case("operate", {"json": {}}, 400),
    "POST /v1/responses": Case("operate", {"json": {}}, 400),
    "GET site": Case("observe"),
    "GET cluster": Case("observe"),
    "GET cost": Case("observe"),
    "GET folder": Case("observe", {"params": {"path": "/nowhere", "folder_id": "0"}}),
    "POST blobs": Case("operate", {"data": b"more"}),
    "GET blobs/{digest}": Case("observe"),
    "POST keys": Case("admin", {"json": {"name": "new", "role": "observe"}}),
    "GET keys": Case("admin"),
    "PUT keys/{key_id}/enabled": Case("admin"),
    "DELETE keys/{key_id}": Case("admin"),
}


ROUTES = [
    f"{method} {route.path.removeprefix('/api/v1/')}"
    for route in unserved_app().routes
    if route.path not in ("/alive", "/ready", "/openapi.json", *console_routes.FILES)
    # tests/automation covers the authentication of webhooks.
    and not route.path.startswith("/hooks/")
    for method in getattr(route, "methods", ["WS"])
]


async def attempt(http, method, path, **request_options):
    if method != "WS":
        return await request_api(http, method, path, **request_options)
    try:
        async with http.ws_connect(path) as socket:
            return 200, await socket.receive_json()
    except aiohttp.WSServerHandshakeError as error:
        return error.status, None


@pytest.fixture
async def two_tenant_gateway(request):
    route = getattr(request.node, "callspec", None) and request.node.callspec.params["route"]
    more = ["automation"] * bool(re.search("automations|subscriptions", route or ""))
    async with run_gateway(
        "persister", "runtime", *more, tenants="ours,theirs", webhook_hosts="a.invalid"
    ) as two_tenant_gateway:
        yield two_tenant_gateway


@pytest.fixture
async def our_resources(two_tenant_gateway):
    """Create one of each resource that a path can name."""
    await append_event(
        two_tenant_gateway.logs["theirs"], "their-own", "user.created", workspace="/w"
    )
    http = two_tenant_gateway.client((key := await two_tenant_gateway.key("ours")).key)
    id = (await request_api(http, "POST", "conversations", json={}))[1]["id"]
    log = two_tenant_gateway.logs["ours"]
    for actor, kind, payload, cost in [
        ("user", "message", {"text": MARKER}, None),
        ("agent", "message", {"turn": 1, "heard": 1, "model": MARKER}, Cost(input_tokens=7)),
    ]:
        body = PublishedEventBody(
            schema_version=1, idempotency_key=kind, payload=payload, cost=cost
        )
        await log.append(id, actor, kind, body)
    await request_api(http, "PUT", f"conversations/{id}/file?path={MARKER}", data=MARKER)
    await request_api(http, "PUT", f"secrets/{MARKER}", json={"value": "made-up-value"})
    digest = (await request_api(http, "POST", "blobs", data=MARKER.encode()))[1]["digest"]
    return {"id": id, "digest": digest, "key_id": key.id, "name": "TOKEN", "step": 1}


def test_no_test_case_is_for_a_removed_route():
    assert sorted(CASES) == sorted(ROUTES)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_route_accepts_only_a_valid_key_of_the_right_role_and_tenant(
    route, two_tenant_gateway, our_resources
):
    case, (method, template) = CASES[route], route.split()

    if re.search("automations|subscriptions", route):
        admin, url = (
            two_tenant_gateway.client((await two_tenant_gateway.key("ours")).key),
            "https://a.invalid",
        )
        await request_api(admin, "PUT", "automations/TOKEN", json=DAILY | {"task": MARKER})
        await request_api(
            admin, "PUT", f"subscriptions/{MARKER}", json={"url": url, "kinds": ["none"]}
        )

    async def keep_appending_events():
        while template == "heads/stream":  # This stream reports only new heads.
            await append_event(two_tenant_gateway.logs["ours"], our_resources["id"], "user.pause")
            await append_event(two_tenant_gateway.logs["theirs"], "their-own", "user.pause")
            await asyncio.sleep(0.05)

    async def answer(key):
        async with background(keep_appending_events()):
            return await attempt(
                two_tenant_gateway.client(key),
                method,
                template.replace(":path", "").format(**our_resources),
                **case.request_options,
            )

    def our_data_in(body):
        body = gzip.decompress(body) if template.endswith("archive") else body
        return [
            each
            for each in (MARKER, our_resources["id"], our_resources["key_id"])
            if each in repr(body)
        ]

    revoked, real = await two_tenant_gateway.key("ours"), await two_tenant_gateway.key("ours")
    admin = two_tenant_gateway.client(real.key)
    assert (await request_api(admin, "DELETE", f"keys/{revoked.id}"))[0] == 204
    forged = real.key[:-64] + "0" * 64
    for key in (None, "wrong", forged, revoked.key):
        assert (await answer(key))[0] == 401
    assert (await answer((await two_tenant_gateway.key("unserved")).key))[0] == 403
    for role in ROLES[: ROLES.index(case.role)]:
        assert (await answer((await two_tenant_gateway.key("ours", role)).key))[0] == 403

    status, theirs = await answer((await two_tenant_gateway.key("theirs")).key)
    path_names_our_resource = case.owned or re.search("{(id|digest|key_id)}", template)
    assert status == 404 if path_names_our_resource else status in (case.refusal, 200, 201, 204)
    assert path_names_our_resource or not our_data_in(theirs)

    if route == "DELETE conversations/{id}":
        await append_event(two_tenant_gateway.logs["ours"], our_resources["id"], "user.interrupt")
        await wait_until_idle(two_tenant_gateway.logs["ours"], our_resources["id"])
    status, body = await answer((await two_tenant_gateway.key("ours", case.role)).key)
    if case.refusal:
        assert status == case.refusal
        return
    assert status < 300, body
    if method in ("GET", "WS") and template not in ROUTES_WITHOUT_TENANT_DATA:
        assert our_data_in(body)


async def test_another_tenants_resources_cannot_be_referenced_indirectly(
    two_tenant_gateway, our_resources
):
    mine, theirs = [
        two_tenant_gateway.client((await two_tenant_gateway.key(each)).key)
        for each in ("ours", "theirs")
    ]
    for method, path, request_options, refusal in [
        ("GET", f"conversations/{our_resources['id'][:6]}?prefix=true", {}, 404),
        ("GET", f"conversations/{our_resources['id']}?prefix=true", {}, 404),
        ("POST", "conversations", {"json": {"upload": our_resources["digest"]}}, 422),
    ]:
        assert (await request_api(theirs, method, path, **request_options))[0] == refusal
        assert (await request_api(mine, method, path, **request_options))[0] < 300
    costs = [
        await request_api(http, "GET", f"cost?conversation={our_resources['id']}")
        for http in (mine, theirs)
    ]
    assert [cost["total"]["input_tokens"] for _, cost in costs] == [7, 0]


async def test_live_frames_stay_with_their_tenant_even_under_the_same_id(
    two_tenant_gateway, our_resources
):
    id, log = our_resources["id"], two_tenant_gateway.logs["theirs"]
    body = PublishedEventBody(
        schema_version=1, idempotency_key="created", payload={"workspace": "/w"}
    )
    after = await log.append(id, "user", "created", body)
    http = two_tenant_gateway.client((await two_tenant_gateway.key("theirs")).key)
    async with http.ws_connect(f"conversations/{id}/stream") as socket:
        assert (await socket.receive_json())["seq"] == after
        for tenant in ("ours", "theirs"):
            frame = json.dumps({"type": "text", "work": "think:1", "text": tenant})
            await log.connection.publish(f"handrail_live.{tenant}.{id}", frame.encode())
        assert (await socket.receive_json())["text"] == "theirs"


@pytest.mark.parametrize("kind", ["get", "websocket"])
def test_a_route_without_a_role_fails_at_startup(kind, monkeypatch):
    def add_careless_route(router, _):
        getattr(router, kind)("/careless")(lambda: None)

    monkeypatch.setattr(service, "add_key_routes", add_careless_route)
    with pytest.raises(TypeError, match=r"careless.*declares no role"):
        unserved_app()


def test_a_route_that_is_added_after_the_start_is_for_admins():
    app = FastAPI()
    app.get("/late")(lambda: None)
    assert (
        roles.route_requirements(app.routes, {"type": "http", "method": "GET", "path": "/late"})[0]
        == "admin"
    )
