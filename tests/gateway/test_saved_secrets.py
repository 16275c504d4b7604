"""Tests of the routes for saved secrets."""

import asyncio

from handrail.testing import ScriptedModel
from handrail_bus.admin.api_keys import KEY_STREAM
from tests.support.bus import at_rest
from tests.support.gateway import ask, site
from tests.support.stack import FINISH, WORKERS, results, sh

VALUE = "a-made-up-value"


async def test_a_secret_that_an_admin_saves_reaches_only_that_tenants_conversations(bus):
    async with site(*WORKERS, tenants="default,blue", model_endpoints="*") as here:
        admin, log = here.client("key"), here.logs["default"]
        operator = here.client((await here.key(role="operate")).key)
        stranger = here.client((await here.key("blue")).key)
        assert (await ask(operator, "PUT", "secrets/A", json={"value": VALUE}))[0] == 403
        assert (await ask(admin, "PUT", "secrets/A", json={"value": "short"}))[0] == 422
        names = [f"TOKEN{n}" for n in range(5)]
        await asyncio.gather(
            *(ask(admin, "PUT", f"secrets/{n}", json={"value": VALUE}) for n in names)
        )
        assert (await ask(admin, "DELETE", f"secrets/{names.pop()}"))[0] == 204
        assert (await ask(admin, "DELETE", "secrets/TOKEN4"))[0] == 404
        _, listed = await ask(operator, "GET", "secrets")
        assert ([each["name"] for each in listed], VALUE in str(listed)) == (names, False)
        assert await ask(stranger, "GET", "secrets") == (200, [])
        async with log.connection.jetstream() as jetstream:
            record = await jetstream.get_last_msg(KEY_STREAM, "$KV.handrail_keys.secrets=default")
        assert VALUE.encode() not in record.data

        with ScriptedModel([sh('echo "$TOKEN0 ${#TOKEN0} ${#TOKEN1}"'), FINISH]) as model:
            task = {"task": "Go.", "model": model.name, "base_url": model.url}
            task |= {"saved_secrets": ["TOKEN0"], "confirm": "never"}
            refused = await ask(stranger, "POST", "conversations", json=task)
            assert refused == (422, {"detail": "saved_secrets: no secret TOKEN0 is saved."})
            _, made = await ask(operator, "POST", "conversations", json=task)
            assert (await at_rest(log, made["id"])).failure is None
        assert results(model)[0].startswith("<secret:TOKEN0> 15 0\n")
