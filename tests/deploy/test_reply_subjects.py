"""Reply and deliver subjects do not let the agent service bypass its permissions.

nats-server does not check those subjects. Each of ROUTES is also tried with the same permissions in
a single account, to show that the bypass would work there.
"""

import json
import re
from contextlib import suppress

import pytest
from nats.js.errors import BadRequestError

from handrail_bus.admin import stream_snapshots
from handrail_bus.nats import management
from tests.deploy.nats_servers import AUTHORIZATION, NatsServers
from tests.support.bus import append_event
from tests.support.waiting import eventually

AGENT_SUBJECT = "handrail.default.c.agent.message"
USER_SUBJECT = "handrail.default.c.user.resume"
APPROVAL = "handrail.default.c.user.approval"
KEY = "$KV.handrail_keys.k"
PURGE = "$JS.API.STREAM.PURGE.HANDRAIL"
BODY = json.dumps(
    {"schema_version": 1, "idempotency_key": "k", "payload": {"action_id": "a", "approved": True}}
).encode()
# These round trips pass through the server's queues before the test checks the route's effect.
ROUND_TRIPS = 20


def pulled(source, reply, by_ack_subject=False):
    async def route(agent):
        await agent.jetstream().add_consumer("HANDRAIL", name="x", filter_subject=source)
        subject, data = "$JS.API.CONSUMER.MSG.NEXT.HANDRAIL.x", b"1"
        if by_ack_subject:
            subject, data = "$JS.ACK.HANDRAIL.x.1.0.0.0.0", b"+NXT"
        await agent.publish(subject, data, reply)

    return route


def pushed(to):
    async def route(agent):
        with suppress(BadRequestError):
            config = {"name": "x", "filter_subject": AGENT_SUBJECT, "deliver_subject": to}
            await agent.jetstream().add_consumer("HANDRAIL", **config)

    return route


def answered(subject, reply):
    return lambda agent: agent.publish(subject, b"", reply)


ROUTES = {
    "an event, pulled onto an approval": pulled(AGENT_SUBJECT, APPROVAL),
    "an event, pulled by a receipt": pulled(AGENT_SUBJECT, APPROVAL, by_ack_subject=True),
    "an event, pulled into the keys": pulled(AGENT_SUBJECT, KEY),
    "a user's event, pulled onto the agent's subject": pulled(USER_SUBJECT, AGENT_SUBJECT),
    "the API's answer, as an approval": answered("$JS.API.STREAM.INFO.HANDRAIL", APPROVAL),
    "a lease's receipt, as a key": answered("$KV.handrail_leases_default.p.agent.c", KEY),
    "a blob's receipt, as a purge": answered("$O.handrail_blobs_default.C.x", PURGE),
}
STOPPED_BY_THE_SERVER = {
    "an event, pulled to the API": pulled(AGENT_SUBJECT, PURGE),
    "an event, pushed onto an approval": pushed(APPROVAL),
    "an event, pushed into the keys": pushed(KEY),
    "an event, pushed to the API": pushed(PURGE),
}


async def contents(operator):
    names = await stream_snapshots.stream_names(operator)
    infos = [
        await management.api(operator, f"STREAM.INFO.{name}", subjects_filter=">")
        for name in ("HANDRAIL", "KV_handrail_keys")
    ]
    return sorted(names), [info["state"].get("subjects") for info in infos]


async def try_route(servers, route):
    """Try the route, and return a function that says whether it has changed the streams."""
    operator = await servers.log("operator")
    await append_event(operator, "c", "user.resume")
    async with servers.plain("agent") as (agent, errors):
        jetstream = agent.jetstream()
        await jetstream.publish(AGENT_SUBJECT, BODY)
        # A purge up to sequence number 1 would remove nothing.
        await jetstream.publish("$O.handrail_blobs_default.C.x")
        before = await contents(operator.connection)
        await route(agent)
        for _ in range(ROUND_TRIPS):
            await jetstream.publish("$O.handrail_blobs_default.C.x")
            await jetstream.stream_info("HANDRAIL")
        assert errors == []

    async def changed():
        return await contents(operator.connection) != before

    return changed


@pytest.mark.parametrize("name", ROUTES | STOPPED_BY_THE_SERVER)
async def test_a_reply_or_deliver_subject_cannot_bypass_permissions(servers, name):
    changed = await try_route(servers, (ROUTES | STOPPED_BY_THE_SERVER)[name])
    assert not await changed()


@pytest.mark.parametrize("name", ROUTES)
async def test_the_same_bypass_works_when_users_share_one_account(tmp_path, name):
    text = AUTHORIZATION.read_text()
    denied = re.search(r"^KEYS_AND_AUDIT = .*?^\]", text, re.M | re.S)[0]
    users = "\n".join(re.findall(r"users: \[(.*?^    \})\]", text, re.M | re.S))
    flat = f"{denied}\nauthorization {{ users: [\n{users}\n] }}\n"
    async with NatsServers(tmp_path, authorization=flat) as servers:
        await servers.prepare()
        await eventually(await try_route(servers, ROUTES[name]))
