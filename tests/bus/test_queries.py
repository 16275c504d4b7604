"""Tests of how a query's error reaches the asker, on a real nats-server."""

import asyncio
import json

import pytest

from handrail_bus.nats.queries import answering, ask
from handrail_core.history.model_requests import fetch_model_request
from handrail_schemas import subjects
from handrail_schemas.errors import (
    ForbiddenError,
    HandrailError,
    InvalidInputError,
    ResourceNotFoundError,
    ServiceUnavailableError,
    StateConflictError,
)
from handrail_schemas.rpc.queries import EventAcceptanceAnswer, EventWasAcceptedQuery
from tests.support.services import run_services

SUBJECT = "test.query"


def raising(error):
    async def answer(_):
        raise error

    return answer


async def ask_test_service(log, **options):
    return await ask(
        log.connection, "test", SUBJECT, None, EventAcceptanceAnswer, seconds=10, **options
    )


@pytest.mark.parametrize(
    "kind",
    [
        ForbiddenError,
        InvalidInputError,
        ResourceNotFoundError,
        StateConflictError,
        ServiceUnavailableError,
    ],
)
async def test_the_asker_raises_the_kind_of_error_that_the_handler_raised(log, kind):
    async with answering(log.connection, SUBJECT, raising(kind("The cause."))):
        with pytest.raises(kind, match=r"^The cause\.$"):
            await ask_test_service(log)


@pytest.mark.parametrize("error", [HandrailError("The cause."), KeyError("The cause.")])
async def test_a_fault_of_the_service_is_worth_a_retry(log, error):
    async with answering(log.connection, SUBJECT, raising(error)):
        with pytest.raises(ServiceUnavailableError, match="The cause"):
            await ask_test_service(log)


async def test_an_error_that_names_an_undecodable_file_is_still_sent(log):
    async with answering(
        log.connection, SUBJECT, raising(ResourceNotFoundError("No file \udcff."))
    ):
        with pytest.raises(ResourceNotFoundError, match="No file"):
            await ask_test_service(log)


async def test_the_asker_chooses_the_kind_for_an_error_that_only_the_service_knows(log):
    async with answering(log.connection, SUBJECT, raising(HandrailError("The cause."))):
        with pytest.raises(StateConflictError, match="The cause"):
            await ask_test_service(log, other_errors=StateConflictError)
    async with answering(log.connection, SUBJECT, raising(KeyError("A crash."))):
        with pytest.raises(ServiceUnavailableError, match="A crash"):
            await ask_test_service(log, other_errors=StateConflictError)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ({"error": "The cause."}, ServiceUnavailableError),
        ({"answer": {"error": ["not_found", "The cause."]}}, ResourceNotFoundError),
    ],
)
async def test_an_error_from_the_first_release_is_not_taken_for_an_answer(log, reply, kind):
    requests = asyncio.Queue()
    async with log.connection.subscribe(SUBJECT, requests.put_nowait):
        asking = asyncio.create_task(ask_test_service(log, other_errors=StateConflictError))
        await log.connection.publish((await requests.get()).reply, json.dumps(reply).encode())
        with pytest.raises(kind, match="The cause"):
            await asking


async def test_a_missing_receipt_is_not_found_and_a_plain_client_still_gets_a_message(log):
    subject = subjects.query(log.tenant, "receipt")
    query = EventWasAcceptedQuery(conversation="none", seq=1)
    async with run_services(log, "persister"):
        reply = await log.connection.request(subject, query.model_dump_json().encode(), 60)
        assert json.loads(reply) == {"error": "none has no event at 1.", "code": "not_found"}
        with pytest.raises(ResourceNotFoundError):
            await ask(log.connection, "persister", subject, query, EventAcceptanceAnswer)


async def test_a_model_request_of_a_missing_conversation_is_not_found(log):
    async with run_services(log, "agent"):
        with pytest.raises(ResourceNotFoundError):
            await fetch_model_request(log, "none", 1)
