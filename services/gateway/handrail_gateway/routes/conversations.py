"""The routes for conversations. Every answer is a fold of the log, so any gateway gives it."""

from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from handrail_core.creation import create_from_setup
from handrail_gateway.auth.callers import CallerConversations, CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import (
    CreateConversationRequest,
    EventPage,
    PublishUserEventRequest,
    StoredBlobDigestResponse,
    StoreSecretRequest,
)
from handrail_gateway.middleware.request_ids import RequestId
from handrail_schemas.errors import InvalidInputError, ResourceNotFoundError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import (
    KINDS,
    Digest,
    ResumePayload,
    SecretName,
    SettingsChange,
    UserMessagePayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import Summary, settings_of, summarize
from handrail_schemas.formats.json_values import canonical, read_object
from handrail_schemas.limits import PAGE_SIZE
from handrail_schemas.rpc.queries import (
    ConversationListQuery,
    ConversationListResponse,
    CostQuery,
    CostReport,
    EventSearchResults,
    EventTextSearchQuery,
    RuntimeSharesClientFolderAnswer,
    RuntimeSharesClientFolderQuery,
)
from handrail_schemas.subjects import SHARED_POOL, is_name

After = Annotated[int, Query(ge=0, description="Only events with a higher `seq`.")]
BINARY = "application/octet-stream"
BYTES = {"content": {BINARY: {"schema": {"type": "string", "format": "binary"}}}}


def add_conversation_routes(router: APIRouter) -> None:
    @router.post("/conversations", status_code=201)
    @requires_role("operate")
    async def create_conversation(
        caller: CurrentCaller,
        conversations: CallerConversations,
        body: CreateConversationRequest,
        request_id: RequestId,
    ) -> Summary:
        """Create a conversation, and start it on its task."""
        caller.check_endpoint(dict(body))
        make_settings = caller.tenant.make_settings
        conversation = await create_from_setup(
            conversations, body, make_settings, body.secrets, request_id
        )
        if body.task:
            task = UserMessagePayload(text=body.task, images=body.images)
            await conversations.post(conversation, task, request_id)
        return summarize(await conversations.load(conversation))

    @router.get("/conversations")
    @requires_role("observe")
    async def list_conversations(
        conversations: CallerConversations, query: Annotated[ConversationListQuery, Query()]
    ) -> ConversationListResponse:
        """List or search conversations, newest first."""
        return await conversations.list(query)

    @router.get("/conversations/{id}")
    @requires_role("observe")
    async def get_conversation(
        conversations: CallerConversations, id: str, prefix: bool = False
    ) -> Summary:
        """Get a conversation's summary. With `prefix`, the start of its id is enough."""
        id = await conversations.resolve(id) if prefix else checked_id(id)
        return summarize(await conversations.load(id))

    @router.get("/conversations/{id}/events")
    @requires_role("observe")
    async def get_events(
        conversations: CallerConversations,
        id: str,
        after: After = 0,
        limit: Annotated[int, Query(ge=1, le=PAGE_SIZE)] = PAGE_SIZE,
    ) -> EventPage:
        """Get a page of the log, including void events."""
        await conversations.refuse_deleted(checked_id(id))
        state, page = ConversationState(id), list[Event]()
        async with aclosing(conversations.read(state)) as events:
            async for event in events:
                if len(page) == limit:
                    return EventPage(events=page, more=True)
                if event.seq > after:
                    page.append(event)
        settings_of(state)
        return EventPage(events=page, more=False)

    @router.post("/conversations/{id}/events", status_code=201, responses={200: {"model": Event}})
    @requires_role("operate")
    async def post_event(
        caller: CurrentCaller,
        conversations: CallerConversations,
        id: str,
        body: PublishUserEventRequest,
        response: Response,
        request_id: RequestId,
    ) -> Event:
        """Publish an event: 201 if it counted, 200 for a repeated key, and 409 if out of turn."""
        try:
            fields = read_object(canonical(body.payload))
        except ValueError as error:
            raise InvalidInputError(f"payload: {error}") from None
        model = KINDS["user", body.kind]
        if "by" in model.model_fields:
            fields["by"] = caller.attribution(str(fields.get("by") or ""))
        payload = model.model_validate(fields, extra="forbid")
        if isinstance(payload, SettingsChange):
            caller.check_endpoint(dict(payload))
        # Any other pool belongs to a user's own run, whose workers may access any folder.
        if isinstance(payload, ResumePayload) and payload.pool not in (None, SHARED_POOL):
            raise InvalidInputError(
                "pool: a gateway's conversations must use its workers. Leave it out."
            )
        key = body.idempotency_key or request_id
        event = await conversations.submit(checked_id(id), payload, key)
        if event.void:
            response.status_code = 200
        return event

    @router.put("/conversations/{id}/secrets/{name}")
    @requires_role("operate")
    async def put_secret(
        conversations: CallerConversations, id: str, name: SecretName, body: StoreSecretRequest
    ) -> Event:
        """Give or rotate a secret. To withdraw one, post a `secret` event with only its name."""
        await conversations.load(checked_id(id))
        return await conversations.set_secret(id, name, body.value)

    @router.get("/cost")
    @requires_role("observe")
    async def get_cost(
        conversations: CallerConversations, query: Annotated[CostQuery, Query()]
    ) -> CostReport:
        """Get tokens and cost by model and by day, for all conversations or for one."""
        return await conversations.cost(query)

    @router.get("/search")
    @requires_role("observe")
    async def search(
        conversations: CallerConversations, query: Annotated[EventTextSearchQuery, Query()]
    ) -> EventSearchResults:
        """Find messages, calls and results by their words."""
        return await conversations.search(query)

    @router.get("/folder")
    @requires_role("observe")
    async def get_folder(
        conversations: CallerConversations,
        query: Annotated[RuntimeSharesClientFolderQuery, Query()],
    ) -> RuntimeSharesClientFolderAnswer:
        """Check whether the runtimes see a client's folder, so that it need not be uploaded."""
        return await conversations.check_folder_access(query)

    @router.post("/blobs", status_code=201, openapi_extra={"requestBody": BYTES})
    @requires_role("operate")
    async def post_blob(
        conversations: CallerConversations, request: Request
    ) -> StoredBlobDigestResponse:
        """Store the body under its digest."""
        return StoredBlobDigestResponse(digest=await conversations.blobs.put(await request.body()))

    @router.put("/blobs/{digest}", status_code=204)
    @requires_role("operate")
    async def keep_blob(conversations: CallerConversations, digest: Digest) -> None:
        """Keep a blob for another day, even if no event refers to it."""
        is_deleted = await conversations.deleted_blobs.includes(digest)
        if is_deleted or not await conversations.blobs.protect(digest):
            raise ResourceNotFoundError("There is no such blob.")

    @router.get("/blobs/{digest}", response_class=Response, responses={200: BYTES})
    @requires_role("observe")
    async def get_blob(conversations: CallerConversations, digest: Digest) -> Response:
        is_deleted = await conversations.deleted_blobs.includes(digest)
        if is_deleted or (data := await conversations.blobs.get(digest)) is None:
            raise ResourceNotFoundError("There is no such blob.")
        return Response(data, media_type=BINARY)


def checked_id(id: str) -> str:
    if not is_name(id):
        raise ResourceNotFoundError("There is no such conversation.")
    return id
