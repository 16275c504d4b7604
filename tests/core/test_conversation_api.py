"""The contract of `ConversationStoreProtocol`, which its NATS and HTTP forms must both pass.

The tests share one bus, one gateway and one persister. No agent runs, so all events come from the
tests.
"""

from contextlib import aclosing
from functools import partial

import pytest
import pytest_asyncio

from handrail._backends.gateway_client import GatewayClient
from handrail_core.secrets.secret_guard import SecretMaskingConversationStore
from handrail_schemas.errors import ResourceNotFoundError, StateConflictError
from handrail_schemas.events.payloads import (
    ApprovalDecisionPayload,
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    InterruptPayload,
    UserMessagePayload,
)
from handrail_schemas.events.snapshots import NO_FILES
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest, new_id
from handrail_schemas.rpc.queries import ConversationListQuery, EventTextSearchQuery
from tests.support.environment import isolate
from tests.support.gateway import run_gateway

pytestmark = pytest.mark.asyncio(loop_scope="module")

VOID_APPROVAL = ApprovalDecisionPayload(action_id="nothing", approved=True)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def implementations(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("api") / "data", tmp_path_factory.mktemp("skills"))
        async with (
            run_gateway("persister") as served,
            aclosing(GatewayClient(served.url, "key")) as http,
        ):
            yield {"nats": SecretMaskingConversationStore(served.logs["default"]), "http": http}


@pytest.fixture(params=["nats", "http"])
def api(request, implementations):
    return implementations[request.param]


async def create(api, **settings):
    return await api.create(ConversationCreatedPayload(workspace="/work", **settings))


async def events_of(api, id):
    return [event async for event in api.read(ConversationState(id))]


async def test_a_conversation_has_the_settings_that_it_was_created_with(api):
    state = await api.load(await create(api, max_steps=7))
    assert (state.settings.workspace, state.settings.max_steps) == ("/work", 7)
    assert await api.last_seq(state.id) == state.seq


async def test_an_unknown_conversation_is_not_found(api):
    submit = partial(api.submit, payload=UserMessagePayload(text="hello"))
    post = partial(api.post, payload=UserMessagePayload(text="hello"))
    for call in (api.load, api.resolve, submit, post, partial(events_of, api)):
        with pytest.raises(ResourceNotFoundError):
            await call(new_id())


async def test_an_id_is_found_by_its_prefix(api):
    id = await create(api)
    assert await api.resolve(id[:-1]) == id


async def test_a_void_event_is_refused_by_submit_but_not_by_post(api):
    id = await create(api)
    assert await api.post(id, VOID_APPROVAL) is None
    with pytest.raises(StateConflictError, match="did not count"):
        await api.submit(id, VOID_APPROVAL)
    assert [bool(event.void) for event in await events_of(api, id)] == [False, True, True]


async def test_a_repeated_idempotency_key_counts_once(api):
    id = await create(api)
    await api.post(id, UserMessagePayload(text="hello"), "once")
    await api.submit(id, UserMessagePayload(text="hello"), "once")
    counted = [event.kind for event in await events_of(api, id) if not event.void]
    assert counted == ["created", "message"]


async def test_reading_and_watching_continue_from_a_state(api):
    state = await api.load(await create(api))
    first = await api.submit(state.id, UserMessagePayload(text="one"))
    assert [event.event_id async for event in api.read(state)] == [first.event_id]
    async with aclosing(api.watch(state)) as items:
        second = await api.submit(state.id, UserMessagePayload(text="two"))
        assert (await anext(items)).event_id == second.event_id
    assert state.seq == second.seq


async def test_an_observer_sees_only_the_kinds_that_it_names(api):
    after = await api.last_seq(await create(api))
    message = await api.submit(await create(api), UserMessagePayload(text="hello"))
    async with aclosing(api.observe(after, ["user.message"])) as events:
        assert (await anext(events)).event_id == message.event_id


async def test_a_fork_takes_changed_settings(api):
    id = await create(api, upload=await api.blobs.put(NO_FILES))
    fork = await api.load(await api.fork(id, None, {"max_steps": 3}))
    assert (fork.id != id, fork.settings.max_steps, fork.is_idle) == (True, 3, True)


async def test_a_deleted_conversation_cannot_be_loaded(api):
    id = await create(api)
    await api.submit(id, UserMessagePayload(text="hello"))
    await api.submit(id, InterruptPayload())
    assert list(await api.delete(id, ConversationDeletedPayload(by="test"))) == [id]
    with pytest.raises(ResourceNotFoundError, match="was deleted by test"):
        await api.load(id)
    with pytest.raises(ResourceNotFoundError, match="was deleted by test"):
        await api.post(id, UserMessagePayload(text="too late"))


async def test_reading_a_deleted_conversation_fails_and_gives_none_of_its_content(api):
    id = await create(api)
    earlier, kinds = await api.load(id), []
    await api.delete(id, ConversationDeletedPayload(by="test"))

    async def read(state):
        async for event in api.read(state):
            kinds.append(event.kind)

    for state in (ConversationState(id), earlier):
        with pytest.raises(ResourceNotFoundError, match="was deleted by test"):
            await read(state)
    assert set(kinds) <= {"delete"}


async def test_blobs_are_named_by_their_digest(api):
    data, absent = new_id().encode(), digest(b"never stored")
    assert await api.blobs.put(data) == digest(data)
    assert (await api.blobs.get(digest(data)), await api.blobs.protect(digest(data))) == (
        data,
        True,
    )
    assert (await api.blobs.get(absent), await api.blobs.protect(absent)) == (None, False)


async def test_the_persister_lists_finds_and_verifies_a_conversation(api):
    id, word = await create(api), new_id()
    await api.submit(id, UserMessagePayload(text=word))
    verification = await api.verify(id)
    assert (verification.events, verification.fault) == (2, None)
    assert id in [each.id for each in (await api.list(ConversationListQuery())).conversations]
    assert id in (await api.search(EventTextSearchQuery(words=word))).model_dump_json()
