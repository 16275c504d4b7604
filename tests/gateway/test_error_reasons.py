"""The errors that a program must tell apart have a `reason`, so that none has to read `detail`."""

from tests.support.bus import append_event
from tests.support.gateway import request_api, run_gateway


async def test_a_call_that_comes_while_another_is_open_has_a_reason(http, log):
    await append_event(log, "c", "user.created", workspace="/w")

    async def post(kind, **payload):
        body = {"kind": kind, "payload": {"by": "ann"} | payload}
        status, answer = await request_api(http, "POST", "conversations/c/events", json=body)
        return status, answer.get("reason")

    call = {"tool": "terminal", "arguments": {"command": "true"}}
    assert await post("action", action_id="before-takeover", **call) == (409, None)
    assert await post("takeover") == (201, None)
    assert await post("action", action_id="first", **call) == (201, None)
    assert await post("action", action_id="second", **call) == (409, "action_open")


async def test_a_disabled_key_has_a_reason_and_a_wrong_key_has_none(log):
    async with run_gateway() as gateway:
        disabled = await gateway.key()
        await gateway.keyring.disable_all()
        for key, reason in [(disabled.key, "key_disabled"), ("wrong", None)]:
            status, answer = await request_api(gateway.client(key), "GET", "keys")
            assert (status, answer.get("reason")) == (401, reason)
