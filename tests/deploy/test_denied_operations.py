"""With the NATS permissions in infra/, no user can do another user's job."""

import pytest

from handrail_bus.admin import stream_snapshots
from handrail_bus.nats import management
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.payloads import KINDS, WORKERS
from tests.deploy.nats_servers import PASSWORDS
from tests.support.bus import append_event, read_events
from tests.support.waiting import eventually

USERS = {"gateway", "operator"}
WRITERS = {*WORKERS, *USERS, "automation"}
USERS_BY_ACTOR = {"user": USERS, "parent": {"runtime"}, "evaluator": {"operator"}}

PUBLISHERS = {
    **{f"handrail.default.c.{a}.{kind}": USERS_BY_ACTOR.get(a, {a}) for a, kind in KINDS},
    **{
        f"handrail.default.c.user.{kind}": USERS | {"automation"}
        for kind in ("created", "secret", "message", "interrupt")
    },
    **{
        f"$KV.handrail_{bucket}_default.default.{name}.c": {name}
        for bucket in ("leases", "tenures", "strikes")
        for name in WORKERS
    },
    **{
        f"$JS.API.STREAM.{call}.{stream}": {"operator"}
        for call in ("CREATE", "UPDATE", "DELETE", "PURGE", "MSG.DELETE", "SNAPSHOT", "RESTORE")
        for stream in ("HANDRAIL", "OBJ_handrail_blobs_default", "KV_handrail_keys", "NEW")
    },
    "$O.handrail_blobs_default.C.x": WRITERS,
    "$KV.handrail_keys.x": USERS,
    "$JS.API.STREAM.INFO.KV_handrail_keys": USERS | {"automation"},
    "$JS.API.STREAM.MSG.GET.KV_handrail_keys": USERS | {"automation", "runtime"},
    "$JS.API.DIRECT.GET.KV_handrail_keys": {"operator"},
    "$JS.API.CONSUMER.CREATE.KV_handrail_keys.x": {"operator"},
    "$JS.API.CONSUMER.CREATE.OBJ_handrail_blobs_default.x": {"operator"},
    "$JS.API.CONSUMER.CREATE.HANDRAIL.x": set(PASSWORDS) - {"auditor"},
    "$JS.API.CONSUMER.CREATE.HANDRAIL.audit": {"operator"},
    "$JS.API.CONSUMER.CREATE.HANDRAIL.audit.handrail.x": {"operator"},
    "$JS.API.CONSUMER.DELETE.HANDRAIL.audit": {"operator"},
    "$JS.API.CONSUMER.DELETE.HANDRAIL.security:default:default": {"operator"},
    "$JS.API.CONSUMER.MSG.NEXT.HANDRAIL.audit": {"auditor", "operator"},
    "$JS.API.CONSUMER.MSG.NEXT.HANDRAIL.agent:default:default": {*WORKERS, "operator"},
    "$JS.ACK.HANDRAIL.audit.1.1.1.1.1": {"auditor"},
    "$KV.handrail_automations.default.automation.x": {"automation", "operator"},
    "$KV.handrail_recent.default.run.x": {"automation", "operator"},
    "$KV.handrail_positions.default.position.persister": {"persister"},
    "$JS.API.STREAM.MSG.GET.KV_handrail_automations": USERS | {"automation"},
    "handrail_query.default.automation": USERS,
    "handrail_query.default.list": USERS,
    "handrail_files.default.any": USERS,
    "handrail_portal.default.host": {"gateway"},
    "handrail_live.default.c": {"agent", "runtime"},
    "handrail_head.default.c": {"persister"},
    "handrail_load.default.agent": {"agent"},
    "_INBOX.gateway.x": set(),
}
SUBSCRIBERS = {
    **{f"_INBOX.{user}.x": {user} for user in PASSWORDS},
    **{f"handrail_presence.default.default.{name}": {name} for name in (*WORKERS, "persister")},
    "handrail_query.default.key": {"runtime"},
    "handrail_query.default.folder": {"runtime"},
    "handrail_query.default.mask": {"runtime"},
    "handrail_query.default.fingerprints": {"runtime"},
    "handrail_files.default.any": {"runtime"},
    "handrail_portal.default.host": {"runtime"},
    "handrail_host.default.default.h": {"runtime"},
    "handrail_query.default.list": {"persister"},
    "handrail_query.default.cost": {"persister"},
    "handrail_query.default.automation": {"automation"},
    "handrail_live.default.c": USERS | {"automation"},
    **{each: set() for each in (">", "_INBOX.>", "_R_.>", "$JS.API.>", "$KV.>", "handrail.>")},
}


async def test_each_user_is_refused_the_subjects_of_the_others(servers):
    for user in PASSWORDS:
        async with servers.plain(user) as (client, errors):
            wanted = []
            for subject in (s for s, allowed in PUBLISHERS.items() if user not in allowed):
                await client.publish(subject, b"{}")
                wanted.append(f'publish to "{subject.lower()}"')
            for subject in (s for s, allowed in SUBSCRIBERS.items() if user not in allowed):
                await client.subscribe(subject)
                wanted.append(f'subscription to "{subject.lower()}"')
            await client.subscribe("last")
            await eventually(lambda: errors and '"last"' in errors[-1])
            assert [error.partition(" for ")[2] for error in errors[:-1]] == wanted, user

    operator = (await servers.log("operator")).connection
    names = await stream_snapshots.stream_names(operator)
    assert len(names) == 13
    for name in names:
        assert (await management.api(operator, f"STREAM.INFO.{name}"))["state"]["last_seq"] == 0


async def test_only_the_runtime_may_publish_parent_events(servers):
    kinds = [kind for actor, kind in KINDS if actor == "parent"]
    for user in PASSWORDS.keys() - {"runtime"}:
        async with servers.plain(user) as (client, errors):
            for kind in kinds:
                await client.publish(f"handrail.default.c.parent.{kind}", b"{}")
            await eventually(lambda: len(errors) == len(kinds))
            assert all("permissions violation" in error for error in errors), user
    runtime = await servers.log("runtime")
    for kind in kinds:
        await append_event(runtime, "c", f"parent.{kind}")
    assert "approval" in kinds
    assert [event.kind for event in await read_events(runtime, "c")] == kinds


async def test_a_permission_error_names_its_subject_and_is_not_a_timeout(servers, caplog):
    log, subject = await servers.log("agent"), "handrail.default.Mine.user.approval"
    with pytest.raises(ServiceUnavailableError, match=f"may not publish to {subject}"):
        await log.connection.request(subject, b"{}", timeout=3600)
    async with log.connection.subscribe("handrail_query.default.key", print):
        await eventually(lambda: "may not subscribe to handrail_query.default.key" in caplog.text)
    assert [subject in r.message for r in caplog.records if r.levelname == "ERROR"] == [True, False]
    assert await log.last_seq() == 0


async def test_no_writer_can_empty_a_stream_with_a_roll_up(servers):
    blobs = (await servers.log("agent")).blobs
    name = await blobs.put(b"kept")
    async with servers.plain("agent") as (client, _):
        for subject in ("$O.handrail_blobs_default.M.x", "handrail.default.c.agent.message"):
            answer = await client.request(subject, b"{}", 30, headers={"Nats-Rollup": "all"})
            assert b"rollup not permitted" in answer.data
    assert await blobs.get(name) == b"kept"
