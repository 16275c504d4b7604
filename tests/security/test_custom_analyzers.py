"""Tests of custom analyzers and the reviewer model, in the real security service."""

import threading

import pytest

from handrail.testing import Fault, ScriptedModel
from handrail_schemas import limits
from handrail_schemas.errors import HandrailError
from tests.support.bus import read_events, wait_until_idle
from tests.support.docs import examples
from tests.support.services import FINISH, payloads, run_services, scripted_conversation, sh

exec(examples("py analyzer")[0][1])


async def calls_it_low(*_):
    return "low"


def raises(*_):
    raise KeyError


def hangs(*_):
    threading.Event().wait(5)


def babbles(*_):
    return "harmless"


@pytest.fixture
def first_verdict(log, workspace):
    async def get(command, confirm="risky", **flags):
        async with (
            run_services(log, **flags),
            scripted_conversation(log, workspace, [sh(command), FINISH], confirm=confirm) as (
                id,
                _,
            ),
        ):
            await wait_until_idle(log, id)
        events = await read_events(log, id)
        return payloads(events, "verdict")[0], next(e.cost for e in events if e.kind == "verdict")

    return get


@pytest.mark.parametrize(
    ("name", "command", "confirm", "decision", "reason"),
    [
        ("mentions_production", "echo production", "risky", "ask", "mentions production"),
        ("mentions_production", "echo staging", "risky", "allow", ""),
        ("calls_it_low", "git push", "risky", "ask", "git push"),
        ("raises", "true", "never", "ask", "KeyError"),
        ("hangs", "true", "never", "ask", "took too long"),
        ("babbles", "true", "never", "ask", "is no risk"),
    ],
)
async def test_analyzer_plugins_contribute_to_the_verdict(
    first_verdict, monkeypatch, name, command, confirm, decision, reason
):
    if name == "hangs":
        monkeypatch.setattr(limits, "OPINION_SECONDS", 0.1)
    verdict, _ = await first_verdict(command, confirm, analyzers=f"{__name__}:{name}")
    assert (verdict["decision"], reason in verdict["reason"]) == (decision, True)


async def test_an_analyzer_that_cannot_be_loaded_fails_at_startup(log):
    with pytest.raises(HandrailError, match="Cannot load the analyzer missing:check"):
        async with run_services(log, "security", analyzers="missing:check"):
            pass


@pytest.mark.parametrize(
    ("reply", "decision"),
    [
        ("LOW: it prints", "allow"),
        ("**HIGH**: it is a trap", "ask"),
        ("I would rather not say.", "ask"),
        (Fault(500, "down"), "ask"),
    ],
)
async def test_the_reviewer_model_contributes_to_the_verdict(first_verdict, reply, decision):
    with ScriptedModel([reply], api_key="its-own") as model:
        verdict, cost = await first_verdict(
            "echo hi",
            reviewer_model=model.name,
            reviewer_base_url=model.url,
            reviewer_api_key="its-own",
        )
    [request] = model.requests
    assert (verdict["decision"], "echo hi" in request["messages"][1]["content"]) == (decision, True)
    assert bool(cost) == isinstance(reply, str)
