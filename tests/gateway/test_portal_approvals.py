"""Tests of a policy's `ask` rule for `portal`, through a real gateway."""

from contextlib import asynccontextmanager

import pytest

from handrail_gateway.portals import requests
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.gateway import request_api
from tests.support.services import FINISH, payloads, run_services, scripted_conversation, sh


@pytest.fixture
def conversation_with_ask_rule(log, workspace, tmp_path, http, monkeypatch):
    @asynccontextmanager
    async def conversation_with_ask_rule():
        async def open_port(port=8000, by="me"):
            body = {"to": "port", "port": port, "by": by}
            return await request_api(http, "POST", f"conversations/{id}/portals", json=body)

        async def pending():
            return (await request_api(http, "GET", f"conversations/{id}"))[1]["pending"]

        (tmp_path / "policy.toml").write_text("[[ask]]\ntool = 'portal'\nreason = 'Four eyes.'")
        async with (
            run_services(log, policy=tmp_path / "policy.toml"),
            scripted_conversation(log, workspace, [sh("true"), FINISH]) as (id, _),
        ):
            await wait_until_idle(log, id)
            yield id, open_port, pending

    monkeypatch.setattr(requests, "APPROVAL_WAIT_SECONDS", 0.05)
    return conversation_with_ask_rule


async def test_a_portal_waits_for_its_approval(log, conversation_with_ask_rule, monkeypatch):
    async with conversation_with_ask_rule() as (id, open_port, pending):
        answers = [await open_port(), await open_port()]
        [question] = await pending()
        assert (question["tool"], question["reason"][-10:]) == ("portal", "Four eyes.")
        for status, answer in answers:
            assert (status, question["action_id"] in answer["detail"]) == (409, True)
        assert payloads(await read_events(log, id), "opened") == []

        await append_event(log, id, "user.approval", action_id=question["action_id"], approved=True)
        assert ((await open_port())[0], await pending()) == (201, [])

        # The approval covers only that person and that port, and it expires.
        assert [(await open_port(8001))[0], (await open_port(by="other"))[0]] == [409, 409]
        monkeypatch.setattr(requests, "APPROVAL_LASTS", requests.APPROVAL_LASTS * 0)
        assert (await open_port())[0] == 409

        rejected, lasting, _ = [each["action_id"] for each in await pending()]
        await append_event(log, id, "user.approval", action_id=rejected, approved=False)
        await append_event(
            log, id, "user.approval", action_id=lasting, approved=True, scope="conversation"
        )
        assert (await open_port(by="anybody"))[0] == 201
        assert (await open_port(8001))[0] == 409


async def test_a_first_release_conversation_refuses_a_portal_that_needs_approval(
    conversation_with_ask_rule, monkeypatch
):
    monkeypatch.setattr("handrail_core.conversations.RULES", 1)
    async with conversation_with_ask_rule() as (_, open_port, pending):
        status, answer = await open_port()
        assert (status, "cannot ask" in answer["detail"], await pending()) == (403, True, [])
