"""Tests of secrets, with real services. Every value here is made up."""

import os
import shutil
import sys
from base64 import b64encode
from contextlib import aclosing

import pytest

from handrail._backends import uploads
from handrail._launch.storage import keys
from handrail._settings import load
from handrail.testing import ScriptedModel, call
from handrail_common.tasks import background
from handrail_core.conversations import ConversationStore
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    SecretUpdatePayload,
    UserMessagePayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.policy.secrets import checked_value
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.folders import repository, write
from tests.support.sandboxes import ALL_SANDBOXES, CONFINED, on_sandboxes
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    SANDBOX_SETTINGS,
    payloads,
    run_services,
    sh,
    tool_results,
)
from tests.support.waiting import eventually

VALUE, NEXT = "Zq7-made-up-0123456789-abcdefghij", "Xw3-rotated-9876543210-klmnopqrst"
MASK = "<secret:TOKEN>"


@pytest.fixture
def start_with_secret(log, workspace):
    """A function that starts a conversation with the secret TOKEN. It returns the id and model."""
    models, conversations = [], ConversationStore(log, lambda: keys.secrets_key(load()))

    async def start_with_secret(*script, value=VALUE, **settings):
        models.append(model := ScriptedModel([*script, FINISH]).__enter__())
        fields = (
            {"model": model.name, "base_url": model.url, "confirm": "never"}
            | SANDBOX_SETTINGS
            | settings
        )
        id = await conversations.create(
            ConversationCreatedPayload(workspace=str(workspace), **fields)
        )
        if isinstance(value, str):
            await conversations.set_secret(id, "TOKEN", value)
        else:
            await conversations.submit(id, value)
        await conversations.post(id, UserMessagePayload(text="task"))
        return id, model

    start_with_secret.conversations = conversations
    yield start_with_secret
    for model in models:
        model.__exit__(None, None, None)


def leaks(text, value=VALUE):
    return any(value[at : at + 10] in text for at in range(len(value) - 9))


@on_sandboxes(*CONFINED)
@pytest.mark.usefixtures("use_sandbox")
async def test_a_secret_does_not_leak_through_any_tool_even_when_split_or_truncated(
    log, workspace, home, start_with_secret, capfd
):
    write(workspace, {"long": "x" * 1985 + VALUE + "\n", "wide": "y" * 280 + VALUE + "\n"})
    script = [
        sh('echo "token=$TOKEN" > conf; touch "file-$TOKEN"; cat conf; base64 conf'),
        sh('printf %s "${TOKEN:0:14}"; sleep .4; echo "${TOKEN:14}"; sleep .2'),
        sh('printf "%14985s$TOKEN%900000s$TOKEN%14985s" | tr " " .'),
        sh("tail -c 15100 /run/handrail/output-* | head -c 200; cat /run/handrail/command-*"),
        sh('set -x; : "$TOKEN"; set +x'),
        call("file_editor", command="view", path="long"),
        call("file_editor", command="insert", path="conf", insert_line=1, new_str="more"),
        call("file_editor", command="view", path="."),
        call("grep", pattern="y|token"),
        call("glob", pattern="file-*"),
    ]
    seen = []

    async def watch(id):
        async with aclosing(start_with_secret.conversations.watch(ConversationState(id))) as items:
            async for item in items:
                seen.append(item.model_dump_json())

    id, model = await start_with_secret(*script)
    async with (
        background(watch(id)),
        run_services(log, "agent", "security", "runtime", "persister", log_prompts=True),
    ):
        state = await wait_until_idle(log, id)
        stored = b"".join(
            p.read_bytes() for p in home.rglob("*") if p.is_file() and p.stat().st_mode & 0o400
        )
    assert all("<secret" in result for result in tool_results(model)), tool_results(model)
    assert any('"type":"output"' in each and MASK in each for each in seen)
    assert (workspace / "conf").read_text() == f"token={VALUE}\nmore\n"

    store = CheckpointGitTreeStore(home / "fetched", lambda: shutil.which("git"))
    for checkpoint in payloads(await read_events(log, id), "checkpoint"):
        await transfer.fetch_snapshot(store, log.blobs, checkpoint["snapshot"])
    stored += store.run("cat-file", "--batch-all-objects", "--batch")
    everything = [stored.decode("latin-1"), *seen, str(model.requests), *capfd.readouterr()]
    assert not any(map(leaks, everything))
    assert state.files.checkpoint.left_out == dict.fromkeys(
        ["conf", "long", "wide"], "holds the secret TOKEN"
    )


@on_sandboxes(*ALL_SANDBOXES)
@pytest.mark.usefixtures("use_sandbox")
async def test_only_a_command_that_names_a_secret_gets_it(log, workspace, start_with_secret):
    value = 'it\'s "odd" $(touch ran) \\ %s é\nsecond line'
    script = [
        sh('printf %s "$TOKEN" > got'),
        sh("env | grep -c TOKE"),
        sh("(: $TOKEN); exit"),
        sh("env | grep -c TOKE"),
    ]
    id, model = await start_with_secret(*script, value=value)
    async with run_services(log):
        await wait_until_idle(log, id)
    assert ((workspace / "got").read_text(), (workspace / "ran").exists()) == (value, False)
    assert [tool_results(model)[n][0] for n in (1, 3)] == ["0", "0"]
    assert "The secret TOKEN is available" in model.requests[0]["messages"][1]["content"]


async def test_a_secret_is_rotated_and_withdrawn_in_mid_run_and_old_values_stay_masked(
    log, workspace, start_with_secret
):
    use = sh('echo "$TOKEN" | tee -a used')
    id, model = await start_with_secret(
        use, sh(BLOCKING_COMMAND), use, "Waiting.", use, sh("cat used")
    )
    async with run_services(log):
        await eventually((workspace / "begun").exists)
        await start_with_secret.conversations.set_secret(id, "TOKEN", NEXT)
        (workspace / "go").touch()
        await wait_until_idle(log, id)
    (
        await append_event(log, id, "user.secret", name="TOKEN"),
        await append_event(log, id, "user.message", text="go"),
    )
    async with run_services(log):
        await wait_until_idle(log, id)
    assert (workspace / "used").read_text() == f"{VALUE}\n{NEXT}\n\n"
    assert tool_results(model)[-1].startswith(f"{MASK}\n{MASK}\n")
    assert "no longer available" in str(model.requests[-1])


async def test_a_lookup_is_made_at_each_use_and_a_failure_runs_nothing(
    log, workspace, tmp_path, start_with_secret
):
    write(
        tmp_path,
        {
            "store.py": f"""
import os, sys
assert sys.argv[1:] == ["default", "team/token"]
with open({str(tmp_path / "uses")!r}, "a") as uses:
    print([{VALUE!r}, {NEXT!r}][uses.tell()]), uses.write("x")
"""
        },
    )
    use = sh('echo "$TOKEN" >> used')
    id, model = await start_with_secret(
        use,
        sh("true"),
        use,
        use,
        sh("cat used"),
        value=SecretUpdatePayload(name="TOKEN", lookup="team/token"),
    )
    async with run_services(log, secret_command=f"{sys.executable} {tmp_path}/store.py"):
        await wait_until_idle(log, id)
    assert (workspace / "used").read_text() == f"{VALUE}\n{NEXT}\n"
    assert "Not run: the lookup of TOKEN failed" in tool_results(model)[3]
    assert tool_results(model)[4].startswith(f"{MASK}\n{MASK}\n")


async def test_a_sealed_value_opens_only_with_the_key_and_in_its_own_conversation(
    log, workspace, start_with_secret
):
    use = sh('echo "$TOKEN" > used')
    id, _ = await start_with_secret(use)
    async with run_services(log, secrets_key=b64encode(os.urandom(32)).decode()):
        state = await wait_until_idle(log, id)
    thief, _ = await start_with_secret(use, value=state.secrets.by_name["TOKEN"])
    async with run_services(log):
        failures = state.failure, (await wait_until_idle(log, thief)).failure
    assert all("TOKEN cannot be opened" in failure.message for failure in failures)
    assert not (workspace / "used").exists()


async def test_an_upload_leaves_out_files_and_git_objects_that_hold_a_secret(log, workspace):
    repository(workspace, {"conf": VALUE, "large": bytes(5 << 20) + VALUE.encode(), "clean": ""})
    snapshot = await uploads.upload(load(), log.blobs, str(workspace), {"TOKEN": VALUE})
    assert sorted(path[:12] for path in snapshot.left_out) == [".git/objects"] * 2 + [
        "conf",
        "large",
    ]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (f"TOKEN={VALUE}", VALUE, "name is that of a variable"),
        ("PATH", VALUE, "shell needs PATH"),
        ("T", "a b c d e", "too short"),
        ("T", VALUE * 1000, "over 8 KiB"),
        ("T", VALUE + "\0", "not text"),
    ],
    ids=range(5),
)
def test_an_invalid_secret_is_refused_without_being_shown(name, value, cause):
    with pytest.raises(InvalidInputError, match=cause) as refusal:
        checked_value(name, value)
    assert not leaks(str(refusal.value))
