"""Tests of the runtime with the other real services: verdict checks, claims and sandbox start."""

import asyncio
import os
import shutil
from base64 import b64encode
from contextlib import aclosing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from handrail._launch.storage import keys
from handrail._settings import load
from handrail.testing import call
from handrail_bus.worker import wakeups
from handrail_bus.worker.leases import ConversationLease
from handrail_bus.worker.session import WorkerConversationSession
from handrail_core.conversations import ConversationStore
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.payloads import ActionStartedPayload, SecurityVerdictPayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.policy.verdicts import signed_bytes
from handrail_schemas.tools import call_digest
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.processes import kill, named, processes_under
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

COUNT = sh("echo x >> count")


@pytest.mark.parametrize(
    ("forgery", "cause"),
    [
        ({}, None),
        ({"key": os.urandom(32)}, "not signed"),
        ({"conversation": "another"}, "not signed"),
        ({"signed_as": "ask"}, "not signed"),
        ({"digest": "sha256:other"}, "not the ones that were judged"),
    ],
    ids=["genuine", "key", "conversation", "decision", "arguments"],
)
async def test_only_a_genuine_verdict_lets_an_action_run(log, workspace, forgery, cause):
    key = Ed25519PrivateKey.from_private_bytes(forgery.get("key", keys.verdict_key(load())))
    async with (
        run_services(log, "agent", "runtime"),
        scripted_conversation(log, workspace, [COUNT, "Bye."]) as (id, model),
    ):
        action = (await wait_for_state(log, id, lambda state: state.actions)).next_action
        verdict = SecurityVerdictPayload(
            action_id=action.id,
            digest=forgery.get("digest", call_digest(action.call)),
            decision=forgery.get("signed_as", "allow"),
            risk="LOW",
            rule="r",
            reason="r",
            signature="",
        )
        signature = key.sign(signed_bytes("default", forgery.get("conversation", id), verdict))
        sent = verdict.model_dump() | {
            "decision": "allow",
            "signature": b64encode(signature).decode(),
        }
        await append_event(log, id, "security.verdict", **sent)
        assert (await wait_until_idle(log, id)).status == "finished"
    assert (workspace / "count").exists() == (cause is None)
    assert (cause or "exit code 0") in tool_results(model)[0]


@pytest.mark.parametrize("hosts", [1, 2])
async def test_two_runtimes_that_both_hold_the_lease_run_nothing_twice(
    log, workspace, tmp_path, monkeypatch, hosts
):
    """Leases and acknowledgements do not work here, so only the claim prevents a second run."""

    async def always_mine(lease):
        return lease._worker_id

    async def nothing(*_, **__):
        pass

    async def claim_together(session, payload, *arguments, **options):
        if isinstance(payload, ActionStartedPayload):
            claimants.add(session)
            both.set() if len(claimants) > 1 else await both.wait()
            return await asyncio.shield(append(session, payload, *arguments, **options))
        return await append(session, payload, *arguments, **options)

    claimants, both, append = set(), asyncio.Event(), WorkerConversationSession.append
    monkeypatch.setattr(WorkerConversationSession, "append", claim_together)
    monkeypatch.setattr(ConversationLease, "hold", always_mine)
    monkeypatch.setattr(ConversationLease, "release", nothing)
    monkeypatch.setattr(ConversationLease, "is_valid", True)
    monkeypatch.setattr("handrail_bus.worker.conversation_runner.worker_on", nothing)
    monkeypatch.setattr(wakeups.WakeupConsumer, "ack", nothing)
    monkeypatch.setattr(wakeups, "ACK_WAIT_SECONDS", 0.3)
    keys.verdict_key(load())
    (workspace / "count").touch()
    other = {"home": tmp_path / "host2"} if hosts == 2 else {}
    public = b64encode(keys.verdict_public_key(load())).decode()
    script = [sh(f"echo {n} >> count") for n in range(12)] + [FINISH]
    async with (
        run_services(log),
        run_services(log, "runtime", verdict_public_key=public, **other),
        scripted_conversation(log, workspace, script) as (id, _),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    events = await read_events(log, id)
    ran = (workspace / "count").read_text().split()
    assert len(ran) == len(set(ran))
    assert any(event.kind == "started" and event.void for event in events), "there was no race"
    for n, result in enumerate(payloads(events, "observation")[:12]):
        assert (result["outcome"] == "done" and str(n) in ran) or (result["outcome"], hosts) == (
            "unknown",
            2,
        )


async def test_a_new_worker_reports_the_real_result(log, workspace, home):
    script = [
        sh(f"kept=1; {BLOCKING_COMMAND}; echo x >> count; echo real"),
        sh("echo $kept"),
        FINISH,
    ]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        async with run_services(log, "runtime", together=False):
            await eventually((workspace / "begun").exists)
        (workspace / "go").touch()
        async with run_services(log, "runtime"):
            await wait_until_idle(log, id)
    assert tool_results(model) == ["real\n[exit code 0]", "1\n[exit code 0]"]
    assert (workspace / "count").read_text() == "x\n"


async def test_a_lost_sandbox_is_an_unknown_outcome_and_the_model_is_told_what_was_lost(
    log, workspace, home
):
    script = [sh(f"echo x >> count; {BLOCKING_COMMAND}"), sh("true"), FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await eventually((workspace / "begun").exists)
        kill(named(home, "supervisor.server"))
        assert (await wait_until_idle(log, id)).status == "finished"
    assert "outcome is unknown" in tool_results(model)[0]
    assert "new sandbox" in tool_results(model)[1]
    assert (workspace / "count").read_text() == "x\n"


async def test_an_interrupt_stops_the_first_call_and_cancels_the_second(log, workspace):
    script = [[sh(f"echo partial; {BLOCKING_COMMAND}"), COUNT], FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await eventually((workspace / "begun").exists)
        await append_event(log, id, "user.interrupt")
        assert (await wait_until_idle(log, id)).status == "paused"
        await append_event(log, id, "user.resume")
        await wait_until_idle(log, id)
    assert tool_results(model)[0].startswith("partial\n")
    assert tool_results(model)[1] == "[Not run: the user interrupted.]"
    assert not (workspace / "count").exists()


@pytest.fixture
def wrap_bwrap(tmp_path, monkeypatch):
    def wrap(script):
        (folder := tmp_path / "bin").mkdir()
        (folder / "bwrap").write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("bwrap")} "$@"\n')
        (folder / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    return wrap


async def test_the_model_call_does_not_wait_for_a_slow_sandbox(
    log, workspace, tmp_path, wrap_bwrap
):
    wrap_bwrap(f"until [ -e {tmp_path}/ready ]; do sleep .05; done")
    async with (
        scripted_conversation(log, workspace, [COUNT, FINISH]) as (id, model),
        aclosing(ConversationStore(log).watch(ConversationState(id))) as items,
    ):
        await anext(items)
        async with run_services(log):
            await eventually(lambda: model.requests)
            frame = await anext(item async for item in items if isinstance(item, LiveProgressFrame))
            assert "sandbox" in frame.text
            (tmp_path / "ready").touch()
            assert (await wait_until_idle(log, id)).status == "finished"


async def test_the_sandbox_starts_during_the_first_model_call(log, workspace):
    async with run_services(log, "runtime"), scripted_conversation(log, workspace, []):
        await eventually(lambda: processes_under(workspace))


async def test_a_sandbox_that_fails_shows_the_cause_and_a_retry_works(
    log, workspace, tmp_path, wrap_bwrap
):
    wrap_bwrap(f"[ -e {tmp_path}/mended ] || {{ echo 'bwrap: out of order' >&2; exit 1; }}")
    async with run_services(log), scripted_conversation(log, workspace, [COUNT, FINISH]) as (id, _):
        assert "bwrap: out of order" in (await wait_until_idle(log, id)).failure.message
        assert not (workspace / "count").exists()
        (tmp_path / "mended").touch()
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"
    assert (workspace / "count").read_text() == "x\n"


async def test_a_conversation_cannot_choose_to_leave_the_sandbox(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [COUNT, FINISH], sandbox="local") as (id, _),
    ):
        assert "HANDRAIL_SANDBOX=local" in (await wait_until_idle(log, id)).failure.message
    assert not (workspace / "count").exists()


async def test_a_misspelt_argument_deletes_nothing_and_an_unknown_one_is_reported(log, workspace):
    (workspace / "f").write_text("keep")
    edit = call("file_editor", command="str_replace", path="f", old_str="keep", nwe="x")
    script = [[edit, sh("true", security_risk="LOW", cwd="/")], FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_idle(log, id)
    assert ("needs new_str" in tool_results(model)[0], (workspace / "f").read_text()) == (
        True,
        "keep",
    )
    assert "terminal has no cwd, so" in tool_results(model)[1]


async def test_a_started_action_is_never_reported_as_not_run(log, workspace):
    other_key = b64encode(os.urandom(32)).decode()
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, [sh(BLOCKING_COMMAND), "Bye."]) as (id, model),
    ):
        async with run_services(log, "runtime"):
            await eventually((workspace / "begun").exists)
        async with run_services(log, "runtime", verdict_public_key=other_key):
            await wait_until_idle(log, id)
    assert "outcome is unknown" in tool_results(model)[0]


async def test_storing_every_event_twice_gives_the_same_final_state(log, workspace, monkeypatch):
    append = log.append

    async def twice(*arguments, **options):
        return min(await asyncio.gather(*(append(*arguments, **options) for _ in "12")))

    monkeypatch.setattr(log, "append", twice)
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [COUNT, FINISH]) as (id, model),
    ):
        state = await wait_until_idle(log, id)
    assert any(event.void == "duplicate" for event in await read_events(log, id))
    assert (state.status, state.steps, len(model.requests)) == ("finished", 2, 2)
    assert (workspace / "count").read_text() == "x\n"
