"""Tests of masking saved secrets in every conversation, and secrets that a user types."""

from urllib.parse import quote

import pytest

from handrail import Agent, AsyncConversation
from handrail._backends.backend import open_backend
from handrail._backends.new_conversations import prepare_conversation, upload_and_create
from handrail._launch.storage import keys
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_core.conversations import ConversationStore
from handrail_core.secrets import saved_secrets
from handrail_core.secrets.saved_secrets import SavedSecretStore, SavedSecretValues
from handrail_runtime.worker import mask_queries
from handrail_schemas.errors import ForbiddenError, InvalidInputError
from handrail_workspace.masking.fingerprints import SecretFingerprintMasker, fingerprints_of
from tests.deploy.nats_servers import AUTHORIZATION, NatsServers
from tests.support.bus import read_events, wait_until_idle
from tests.support.credentials import SecretScanner, fake_secret, pem
from tests.support.folders import git, repository, write
from tests.support.gateway import request_api, run_gateway
from tests.support.projects import run_conversation
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually

VALUE, OTHER_VALUE = fake_secret("value"), fake_secret("next")
PASSWORD = "p@ss/w0rd é#1"
leaks_in = SecretScanner({"value": VALUE, "next": OTHER_VALUE})


def key():
    return keys.secrets_key(load())


@pytest.fixture
def secret_store(log):
    return SavedSecretStore(ConversationStore(log, key))


async def test_a_saved_secret_that_one_task_wrote_is_masked_for_another(
    log, workspace, secret_store
):
    await secret_store.save("TOKEN", VALUE, "admin")
    write(workspace, {"conf": f"{VALUE}\n", f"log-{VALUE}": "", "plain": "text\n"})
    await secret_store.save("TOKEN", OTHER_VALUE, "admin")
    await secret_store.forget("TOKEN")
    script = [sh("cat conf; ls; echo >>conf; echo >>plain; cp plain copy-$(cat conf)"), FINISH]
    async with (
        run_gateway() as gateway,
        run_services(log),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        await wait_until_idle(log, id)
        assert "<secret:TOKEN>\n" in tool_results(model)[0]
        assert "log-<secret:TOKEN>" in tool_results(model)[0]
        for role in ("observe", "operate"):
            http = gateway.client((await gateway.key(role=role)).key)
            routes = ["files", "file?path=conf", "archive", "changes", "diff", "events"]
            answers = [
                await request_api(http, "GET", f"conversations/{id}/{each}") for each in routes
            ]
            assert [entry["name"] for entry in answers[0][1]["entries"]] == ["conf", "plain"]
            assert not leaks_in(*(body for _, body in answers))
        assert answers[1] == (200, b"<secret:TOKEN>\n\n")
    assert not leaks_in(model.requests)


async def test_a_secret_that_is_saved_in_mid_run_is_masked_in_the_next_action(
    log, workspace, secret_store
):
    write(workspace, {"conf": VALUE})
    async with (
        scripted_conversation(log, workspace, [sh(BLOCKING_COMMAND), sh("cat conf"), FINISH]) as (
            id,
            model,
        ),
        run_services(log),
    ):
        await eventually((workspace / "begun").exists)
        await secret_store.save("TOKEN", VALUE, "admin")
        (workspace / "go").touch()
        await wait_until_idle(log, id)
    assert tool_results(model)[1].startswith("<secret:TOKEN>")


async def test_only_the_oldest_retired_values_are_forgotten_at_the_limit(
    log, secret_store, monkeypatch
):
    monkeypatch.setattr(saved_secrets, "RETIRED_SECRETS_BYTES", 1200)
    for number in range(5):
        await secret_store.save("TOKEN", f"made-up-{number}", "admin")
    await (values := SavedSecretValues(log, key)).refresh()
    assert sorted(value for _, value in values.values) == [f"made-up-{n}" for n in (2, 3, 4)]


async def test_a_runtime_that_may_not_read_saved_secrets_says_so(tmp_path):
    denied = '"$JS.API.STREAM.INFO.KV_handrail_keys"\n'
    earlier = AUTHORIZATION.read_text().replace(denied, denied + denied.replace("INFO", "MSG.GET"))
    async with NatsServers(tmp_path / "bus", authorization=earlier) as servers:
        await servers.prepare("default")
        with pytest.raises(ForbiddenError, match=r"authorization\.conf"):
            await SavedSecretValues(await servers.log("runtime"), key).refresh()


async def test_a_typed_secret_is_masked_in_a_message_and_refused_in_a_command(workspace):
    with ScriptedModel(["Hello."]) as model:
        agent, secrets = Agent(model.name, base_url=model.url), {"TOKEN": f"postgres:{VALUE}"}
        async with AsyncConversation(agent, workspace, secrets=secrets) as conversation:
            await conversation.send_message(f"Use postgres:{VALUE} with postgres")
            await conversation.run()
            await conversation.take_over()
            with pytest.raises(InvalidInputError, match="holds the value of a secret") as refusal:
                await conversation.act("terminal", command=f"echo postgres:{VALUE}")
            await conversation.act("terminal", command="echo $TOKEN >used postgres")
            events = await conversation.events()
    assert payloads(events, "message")[0]["text"] == "Use <secret:TOKEN> with postgres"
    assert (workspace / "used").read_text() == f"postgres:{VALUE} postgres\n"
    assert not leaks_in(events, model.requests, refusal.value)


async def test_a_secret_that_is_given_late_is_masked_in_the_next_message(workspace):
    with ScriptedModel(["Hello."]) as model:
        agent = Agent(model.name, base_url=model.url)
        async with AsyncConversation(agent, workspace, secrets={"FIRST": VALUE}) as conversation:
            await conversation.send_message("Hello.")
            await conversation.run()
            await conversation.set_secret("LATE", OTHER_VALUE)
            await conversation.send_message(f"{VALUE} and {OTHER_VALUE}")
            events = await conversation.events()
    assert payloads(events, "message")[-1]["text"] == "<secret:FIRST> and <secret:LATE>"


@pytest.mark.parametrize("value", [VALUE, OTHER_VALUE], ids=["given", "saved"])
async def test_a_check_that_holds_a_secret_is_refused(log, workspace, secret_store, value):
    await secret_store.save("SAVED", OTHER_VALUE, "admin")
    secrets, check = {"TOKEN": VALUE}, f"test -n {value}"
    with pytest.raises(InvalidInputError, match="The check holds the value of a secret"):
        async with AsyncConversation(Agent("openai/x", check=check), workspace, secrets=secrets):
            pass
    async with run_gateway("runtime") as gateway:
        http, by_name = gateway.client("key"), {"check": 'test -n "$TOKEN"', "secrets": secrets}
        status, made = await request_api(http, "POST", "conversations", json=by_name)
        assert status == 201
        path = f"conversations/{made['id']}"
        requests = {
            "conversations": {"check": check, "secrets": secrets},
            f"{path}/events": {"kind": "settings", "payload": {"check": check}},
        }
        if value == OTHER_VALUE:  # A fork has none of the secrets that its parent was given.
            requests[f"{path}/forks"] = {"settings": {"check": check}}
        for route, body in requests.items():
            status, answer = await request_api(http, "POST", route, json=body)
            assert (status, "holds the value of a secret" in answer["detail"]) == (422, True)
    assert not leaks_in([event async for event in log.read(None)])


async def test_a_gateway_refuses_text_that_it_cannot_check_for_the_conversations_secrets(
    log, workspace
):
    message = {"kind": "message", "payload": {"text": f"{'word ' * 19_999}{VALUE}"}}
    async with run_gateway() as gateway:
        http = gateway.client("key")
        async with run_services(log, "runtime"):
            _, made = await request_api(
                http, "POST", "conversations", json={"secrets": {"TOKEN": VALUE}}
            )
            route = f"conversations/{made['id']}/events"
            status, event = await request_api(http, "POST", route, json=message)
            assert (status, event["payload"]["text"][-19:]) == (201, "word <secret:TOKEN>")
        assert (await request_api(http, "POST", route, json=message))[0] == 503
    assert not leaks_in(await read_events(log, made["id"]))


async def test_without_a_runtime_a_gateway_masks_saved_secrets_or_refuses_the_text(
    log, secret_store
):
    def message(text):
        return {"kind": "message", "payload": {"text": text}}

    async with run_gateway() as gateway:
        http = gateway.client("key")
        async with run_services(log, "runtime"):
            for value in (VALUE, PASSWORD):
                await request_api(http, "PUT", "secrets/TOKEN", json={"value": value})
        status, made = await request_api(
            http, "POST", "conversations", json={"task": f"Use x{VALUE}."}
        )
        assert (status, made["title"]) == (201, "Use x<secret:TOKEN>.")
        route = f"conversations/{made['id']}/events"
        for text, stored in [
            ("Nothing secret.", "Nothing secret."),
            (f"{PASSWORD} or {quote(PASSWORD, safe='')}", "<secret:TOKEN> or <secret:TOKEN>"),
        ]:
            _, event = await request_api(http, "POST", route, json=message(text))
            assert event["payload"]["text"] == stored
        call = {"action_id": "a", "tool": "terminal", "arguments": {"command": VALUE}}
        status, answer = await request_api(
            http, "POST", route, json={"kind": "action", "payload": call}
        )
        assert (status, "holds the value of a secret" in answer["detail"]) == (422, True)

        # No runtime has told the gateway about this secret.
        await secret_store.save("OTHER", OTHER_VALUE, "admin")
        status, answer = await request_api(http, "POST", route, json=message(OTHER_VALUE))
        assert (status, "cannot be checked" in answer["detail"]) == (503, True)
    assert not leaks_in(await read_events(log, made["id"]))


@pytest.mark.parametrize("through", ["gateway", "bus"])
async def test_a_remote_clients_upload_leaves_out_saved_secrets(
    bus, log, workspace, tmp_path, secret_store, through, monkeypatch
):
    monkeypatch.setattr(mask_queries, "PAGE_FINGERPRINTS", 1)
    repository(workspace, {"removed.txt": OTHER_VALUE, "app.py": "print(1 + 2 + 3)"})
    (
        git(workspace, "rm", "-q", "removed.txt"),
        git(workspace, "commit", "-qm", f"Drop {OTHER_VALUE}"),
    )
    git(workspace, "gc", "-q")
    write(workspace, {"conf": f"key={VALUE}", "wide": VALUE.encode("utf-16"), f"log-{VALUE}": ""})
    write(tmp_path / "kit", {"commands/go.md": "Go.", "notes.md": VALUE})
    notices = []
    async with run_gateway("runtime") as gateway:
        where = (
            {"url": gateway.url, "api_key": "key"}
            if through == "gateway"
            else {"nats_url": bus.server.url()}
        )
        settings = load(home=tmp_path / "laptop", plugins=[str(tmp_path / "kit")], **where)
        await secret_store.save("TOKEN", OTHER_VALUE, "admin")
        await secret_store.save("TOKEN", VALUE, "admin")
        async with open_backend(settings) as backend:
            created = prepare_conversation(settings, workspace, unattended=True, upload=True)
            await upload_and_create(backend, created, True, {}, notices.append)
        assert not leaks_in(await request_api(gateway.client("key"), "GET", "secret-fingerprints"))
    assert notices[0].endswith("credentials: notes.md.")
    assert all(f"{name} (holds the secret TOKEN)" in notices[-1] for name in ("conf", "wide"))
    blobs = [await log.blobs.get(name) for name in await log.blobs.labels()]
    assert (leaks_in(*blobs), SecretScanner({"app": "print(1 + 2 + 3)"})(*blobs)) == (
        set(),
        {"app"},
    )


def test_a_fingerprint_matches_only_its_value_even_across_chunks():
    key_file = pem(fake_secret("key", 150))
    masker = SecretFingerprintMasker(
        (), fingerprints_of([("A", PASSWORD), ("B", key_file)], b"key")
    )
    data = f"user = me\npassword = {PASSWORD}\n".encode()
    assert {masker.secret_name_in([data[:at], data[at:]]) for at in range(len(data))} == {"A"}
    assert masker.secret_name_in([key_file.splitlines()[2].encode()]) == "B"
    assert (
        masker.secret_name_in(
            [data.replace(b"w0rd", b"w3rd"), fake_secret("other", 50_000).encode()]
        )
        is None
    )


async def test_a_masked_file_that_is_uploaded_again_keeps_its_value(log, workspace):
    write(workspace, {".env": f"TOKEN={VALUE}\n"})
    id = (await run_conversation(log, workspace, FINISH)).state.id
    async with run_gateway() as gateway, run_services(log):
        http, route = gateway.client("key"), f"conversations/{id}/file?path="
        _, shown = await request_api(http, "GET", f"{route}.env")
        assert shown == b"TOKEN=<secret:TOKEN>\n"
        edited = shown + f"OTHER_TOKEN={OTHER_VALUE}\n".encode()
        assert (await request_api(http, "PUT", f"{route}.env", data=edited))[0] == 201
        assert (await request_api(http, "PUT", f"{route}other", data=shown))[0] == 409
    assert (workspace / ".env").read_text() == f"TOKEN={VALUE}\nOTHER_TOKEN={OTHER_VALUE}\n"
    assert not leaks_in(*[await log.blobs.get(name) for name in await log.blobs.labels()])
