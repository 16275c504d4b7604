"""Tests of external clients: observers, and a client in another language."""

import asyncio
import json
import sys
from contextlib import aclosing

import pytest

from handrail import HandrailError, Observer
from handrail_schemas.events.asyncapi import document
from tests.support import ROOT
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.gateway import run_gateway
from tests.support.nodejs import node
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    WORKERS,
    run_services,
    scripted_conversation,
    sh,
)

VALIDATE = """
import { Parser, fromFile } from "@asyncapi/parser";
const { document, diagnostics } = await fromFile(new Parser(), process.argv[2]).parse();
const errors = diagnostics.filter((each) => each.severity === 0).map((each) => each.message);
console.log(JSON.stringify([errors, document?.channels().length]));
"""


async def test_a_javascript_client_takes_over_releases_and_approves(bus, log, workspace):
    script = [
        sh(f"export K=kept; {BLOCKING_COMMAND}"),
        sh("touch approved", security_risk="HIGH"),
        FINISH,
    ]
    client = (ROOT / "examples/takeover.mjs").read_text()
    async with (
        run_services(log, *WORKERS, "persister"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        said = await asyncio.to_thread(node, client, bus.server.url(), id, "echo by $((6*7))")
        assert (await wait_until_idle(log, id)).status == "finished"
    assert said.split()[-6:] == ["by", "42", "release", "counted", "approval", "counted"]
    assert ("by 42" in str(model.requests[-1]), (workspace / "approved").exists()) == (True, True)


def test_the_asyncapi_document_is_current_and_valid():
    path = ROOT / "docs/asyncapi.json"
    assert json.loads(path.read_text()) == document(), (
        "handrail_schemas.events.asyncapi writes it anew"
    )
    assert json.loads(node(VALIDATE, path)) == [[], len(document()["channels"])]


async def test_an_observer_resumes_where_it_left_off():
    async def take(count, **how):
        async with aclosing(aiter(Observer("mine", "user.mess*", **how))) as events:
            return [(await anext(events)).payload["text"] for _ in range(count)]

    async with run_gateway() as served:
        log = served.logs["default"]
        for id in "ab":
            await append_event(log, id, "user.created", workspace="/w")
        for n, id in enumerate("aabba"):
            for _ in "12":
                await append_event(log, id, "user.message", key=str(n), text=f"{id}{n}")
        for how in ({}, {"url": served.url, "api_key": "key"}):
            assert await take(3, **how) == ["a0", "a1", "b2"]
            assert await take(2, **how) == ["b2", "b3"]
            assert await take(1, conversation="a", **how) == ["a4"]
    with pytest.raises(HandrailError, match="No kind of event"):
        Observer("mine", ["verdict"])


async def test_the_example_observers_work_beside_an_observer_that_has_stalled(cli, log, workspace):
    cli.command = [sys.executable]
    names = ("audit_log", "cost_meter", "approval_bot")
    audit, meter, _ = (cli.start(ROOT / f"examples/{name}.py") for name in names)
    script = [sh("ls"), sh("ls -a"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="always") as (id, _),
        aclosing(aiter(Observer("stalled"))) as stalled,
    ):
        await anext(stalled)
        state = await wait_for_state(log, id, lambda state: state.status == "finished")
    events = await read_events(log, id)
    logged = await asyncio.to_thread(lambda: [audit.stdout.readline() for _ in events])
    assert logged == [event.model_dump_json() + "\n" for event in events]
    *_, last = await asyncio.to_thread(lambda: [meter.stdout.readline() for _ in script])
    assert int(last.split()[-1]) == state.cost.tokens


def test_search_finds_command_output_and_cost_reports_the_totals(cli):
    cli.script(sh("echo Grüße aus $((6*7))_Köln"), FINISH)
    cli("run", "Greet.")
    found = cli.events("search", "KÖLN", "42")
    assert [(hit["kind"], hit["excerpt"]) for hit in found] == [
        ("observation", "Grüße aus 42_Köln")
    ]
    [report] = cli.events("cost")
    assert list(report["by_day"].values()) == [report["total"]] == [cli.latest()["cost"]]
    assert "unpriced" in cli("cost", cli.latest()["id"][:6]).stdout
    assert "since" in cli("cost", "--since", "soon", status=1).stderr


async def test_an_observer_keeps_a_separate_position_for_each_bus(bus, log, monkeypatch, home):
    async def take_two():
        async with aclosing(aiter(Observer("mine"))) as events:
            return [(await anext(events)).seq for _ in "12"]

    for id in "abc":
        await append_event(log, id, "user.created", workspace="/w")
    here = await take_two()
    monkeypatch.setenv("HANDRAIL_NATS_URL", bus.server.url())
    assert await take_two() == here
