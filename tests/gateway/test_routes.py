"""Tests of the basic conversation routes and the event socket."""

import io
import json

import aiohttp
import pytest

from handrail.testing import Reply, ScriptedModel
from handrail_schemas import limits
from tests.support.bus import append_event, append_raw, wait_until_idle
from tests.support.gateway import request_api
from tests.support.services import FINISH, run_services, sh


@pytest.fixture
async def conversation(http, workspace):
    _, created = await request_api(
        http, "POST", "conversations", json={"workspace": str(workspace)}
    )
    return f"conversations/{created['id']}"


async def test_a_posted_task_runs_to_the_end_after_an_approval(http, log, workspace):
    script = [Reply("On it.", [sh("echo hi > file")]), FINISH]
    with ScriptedModel(script) as model:
        async with run_services(
            log, "security", "runtime", "agent", "persister", model=model.name, base_url=model.url
        ):
            body = {"task": "Write a file.", "workspace": str(workspace), "confirm": "always"}
            status, created = await request_api(http, "POST", "conversations", json=body)
            assert (status, created["status"]) == (201, "running")
            path = f"conversations/{created['id']}"
            await wait_until_idle(log, created["id"])
            [pending] = (await request_api(http, "GET", path))[1]["pending"]
            approval = {"action_id": pending["action_id"], "approved": True}
            await request_api(
                http, "POST", f"{path}/events", json={"kind": "approval", "payload": approval}
            )
            await wait_until_idle(log, created["id"])
            _, summary = await request_api(http, "GET", path)
            _, listing = await request_api(http, "GET", "conversations?search=write")
            _, cost = await request_api(http, "GET", "cost")
    assert (summary["status"], summary["result"]) == ("finished", "Done.")
    assert (listing["conversations"], cost["total"]) == ([summary], summary["cost"])
    assert (workspace / "file").read_text() == "hi\n"


@pytest.mark.parametrize(
    "authorization", [None, "Bearer wrong", "Bearer ", "Basic key", "Bearer ké"]
)
async def test_every_route_of_the_api_needs_the_key(gateway, conversation, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    async with aiohttp.ClientSession(gateway, headers=headers) as http:
        _, spec = await request_api(http, "GET", "/openapi.json")
        routes = [(m, p, op) for p, ops in spec["paths"].items() for m, op in ops.items()]
        assert len(routes) > 10
        for method, path, operation in routes:
            status, _ = await request_api(
                http, method, path.replace("conversations/{id}", conversation)
            )
            assert (status, bool(operation["security"])) == (
                (401, True) if "/api/" in path else (200, False)
            )
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await http.ws_connect(f"/api/v1/{conversation}/stream")


async def test_a_repeated_event_is_a_duplicate_and_an_event_in_the_wrong_state_is_a_conflict(
    http, conversation
):
    message = {"kind": "message", "payload": {"text": "hi"}, "idempotency_key": "k"}
    answers = [
        await request_api(http, "POST", f"{conversation}/events", json=message) for _ in "12"
    ]
    assert [(status, event["void"]) for status, event in answers] == [
        (201, None),
        (200, "duplicate"),
    ]
    status, problem = await request_api(
        http, "POST", f"{conversation}/events", json={"kind": "resume"}
    )
    assert (status, "nothing to resume" in problem["detail"]) == (409, True)


async def test_events_come_in_pages_with_garbage_marked_void(http, log, conversation):
    id = conversation.split("/")[1]
    await append_raw(log, f"handrail.default.{id}.user.message", b"\xffjunk")
    await append_event(log, id, "user.message", text="hi")
    _, first = await request_api(http, "GET", f"{conversation}/events?limit=2")
    _, rest = await request_api(
        http, "GET", f"{conversation}/events?after={first['events'][-1]['seq']}"
    )
    assert (first["more"], rest["more"]) == (True, False)
    assert [bool(event["void"]) for event in first["events"] + rest["events"]] == [
        False,
        True,
        False,
    ]


async def test_the_socket_resumes_by_seq_after_every_disconnection(http, log, conversation):
    id, seen, after = conversation.split("/")[1], [], 1
    for n in range(500):
        await append_event(log, id, "user.message", text=str(n))
    written = 500
    while len(seen) < 1000:
        async with http.ws_connect(f"{conversation}/stream?after={after}") as socket:
            for _ in range(min(37, 1000 - len(seen))):
                if written < 1000:
                    await append_event(log, id, "user.message", text=str(written))
                    written += 1
                event = await socket.receive_json()
                seen.append(int(event["payload"]["text"]))
                after = event["seq"]
    assert seen == list(range(1000))


async def test_the_socket_carries_live_frames_without_a_seq(http, log, conversation):
    async with http.ws_connect(f"{conversation}/stream") as socket:
        assert (await socket.receive_json())["kind"] == "created"
        frame = {"type": "text", "work": "think:1", "text": "Hel"}
        for data in (b"junk", json.dumps(frame | {"seq": 99}).encode()):
            await log.connection.publish(
                f"handrail_live.default.{conversation.split('/')[1]}", data
            )
        assert await socket.receive_json() == frame


async def test_bad_requests_name_their_cause(http, conversation, workspace):
    events, here = f"{conversation}/events", {"workspace": str(workspace)}
    for path, body, expected, cause in [
        ("conversations", {"workspace": "relative"}, 422, "workspace"),
        ("conversations", {"upload": f"sha256:{'0' * 64}"}, 422, "no such blob"),
        (f"blobs/sha256:{'0' * 64}", None, 404, "no such blob"),
        ("blobs/nonsense", None, 422, "digest"),
        ("conversations", {"workspace": f"{workspace}/missing"}, 422, "does not exist"),
        ("conversations", here | {"sandbox": "none"}, 422, "sandbox"),
        ("conversations", here | {"confrim": "never"}, 422, "confrim"),
        ("conversations", here | {"task": "\ud800"}, 422, "task"),
        ("conversations", here | {"base_url": "file:///etc"}, 422, "base_url"),
        (events, {"kind": "verdict"}, 422, "kind"),
        (events, {"kind": "message", "payload": {"txt": "x"}}, 422, "text"),
        (events, {"kind": "message", "payload": {"text": "\ud800"}}, 422, "payload"),
        (
            events,
            {"kind": "approval", "payload": {"action_id": "a", "approved": "no"}},
            422,
            "approved",
        ),
        (events, {"kind": "resume", "payload": {"pool": "a-run"}}, 422, "pool"),
        ("keys", {"name": "a\nb", "role": "admin"}, 422, "name"),
        ("keys", {"name": "a", "role": "root"}, 422, "role"),
        ("keys", {"name": "a", "role": "admin", "tenant": "other"}, 422, "tenant"),
        ("keys", {"name": "a", "role": "admin", "expires_at": "2001-01-01T00:00Z"}, 422, "expired"),
        ("conversations/missing/events", {"kind": "pause"}, 404, "no conversation"),
        ("conversations/*/events", {"kind": "pause"}, 404, "conversation"),
        ("conversations/missing", None, 404, "no conversation"),
        ("conversations/missing/events", None, 404, "no conversation"),
        (f"{events}?limit=0", None, 422, "limit"),
        ("conversations", None, 503, "No persister"),
    ]:
        status, problem = await request_api(http, "POST" if body else "GET", path, json=body)
        assert (status, cause in problem["detail"]) == (expected, True), (path, body, problem)
    with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
        await http.ws_connect("conversations/missing/stream")


async def test_the_error_states_a_size_limit_below_one_mebibyte(http):
    body = {"payload": " " * limits.WEBHOOK_BYTES}
    status, problem = await request_api(http, "POST", "automations/it/runs", json=body)
    assert (status, problem["detail"]) == (413, "The body is over the limit of 512 KiB.")


async def test_non_json_and_oversized_bodies_are_refused(http):
    headers = {"Content-Type": "application/json"}
    for data, expected in [
        (b"{]", 422),
        (b"[" * 100_000, 400),
        (b" " * (limits.EVENT_BYTES + 1), 413),
    ]:
        status, _ = await request_api(
            http, "POST", "conversations", data=io.BytesIO(data), headers=headers
        )
        assert status == expected
