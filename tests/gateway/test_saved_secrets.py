"""Tests of the routes for saved secrets."""

import asyncio

from handrail.testing import ScriptedModel
from handrail_bus.admin.api_keys import KEY_STREAM
from tests.support.bus import wait_until_idle
from tests.support.gateway import request_api, run_gateway
from tests.support.services import FINISH, WORKERS, sh, tool_results

VALUE = "a-made-up-value"


async def test_a_secret_that_an_admin_saves_reaches_only_that_tenants_conversations(bus):
    async with run_gateway(*WORKERS, tenants="default,blue", model_endpoints="*") as here:
        admin, log = here.client("key"), here.logs["default"]
        operator = here.client((await here.key(role="operate")).key)
        stranger = here.client((await here.key("blue")).key)
        assert (await request_api(operator, "PUT", "secrets/A", json={"value": VALUE}))[0] == 403
        assert (await request_api(admin, "PUT", "secrets/A", json={"value": "short"}))[0] == 422
        names = [f"TOKEN{n}" for n in range(5)]
        await asyncio.gather(
            *(request_api(admin, "PUT", f"secrets/{n}", json={"value": VALUE}) for n in names)
        )
        assert (await request_api(admin, "DELETE", f"secrets/{names.pop()}"))[0] == 204
        assert (await request_api(admin, "DELETE", "secrets/TOKEN4"))[0] == 404
        _, listed = await request_api(operator, "GET", "secrets")
        assert ([each["name"] for each in listed], VALUE in str(listed)) == (names, False)
        assert await request_api(stranger, "GET", "secrets") == (200, [])
        async with log.connection.jetstream() as jetstream:
            record = await jetstream.get_last_msg(KEY_STREAM, "$KV.handrail_keys.secrets=default")
        assert VALUE.encode() not in record.data

        with ScriptedModel([sh('echo "$TOKEN0 ${#TOKEN0} ${#TOKEN1}"'), FINISH]) as model:
            task = {"task": "Go.", "model": model.name, "base_url": model.url}
            task |= {"saved_secrets": ["TOKEN0"], "confirm": "never"}
            refused = await request_api(stranger, "POST", "conversations", json=task)
            assert refused == (422, {"detail": "saved_secrets: no secret TOKEN0 is saved."})
            _, made = await request_api(operator, "POST", "conversations", json=task)
            assert (await wait_until_idle(log, made["id"])).failure is None
        assert tool_results(model)[0].startswith("<secret:TOKEN0> 15 0\n")
