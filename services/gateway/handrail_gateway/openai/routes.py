"""The routes under /v1."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from handrail_common.tasks import background, first_completed
from handrail_gateway.auth.callers import CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.http_errors import OPENAI_PREFIX, openai_error_body
from handrail_gateway.middleware.request_ids import RequestId
from handrail_gateway.openai import chat, responses
from handrail_gateway.openai.bodies import (
    BaseIncomingOpenAIRequest,
    ChatCompletionsRequest,
    IncomingOpenAIResponsesRequest,
)
from handrail_gateway.openai.chat import Json
from handrail_gateway.openai.retries import RetriedRequestConversationTracker
from handrail_gateway.openai.turns import AGENT, OpenAIConversationTurn, model_in
from handrail_schemas.errors import HandrailError

HEARTBEAT_SECONDS = 15
CONVERSATION, WORKSPACE = "Handrail-Conversation", "Handrail-Workspace"


def openai_routes() -> APIRouter:
    router = APIRouter(prefix=OPENAI_PREFIX, include_in_schema=False)

    @router.get("/models")
    @requires_role("observe")
    async def list_models(caller: CurrentCaller) -> Json:
        names = [AGENT, *(f"{AGENT}/{each.name}" for each in caller.tenant.installation.profiles)]
        return {"object": "list", "data": [_model(name) for name in names]}

    @router.get("/models/{name:path}")
    @requires_role("observe")
    async def get_model(name: str) -> Json:
        model_in(name)
        return _model(name)

    @router.post("/chat/completions")
    @requires_role("operate")
    async def complete(
        caller: CurrentCaller, body: ChatCompletionsRequest, request: Request, request_id: RequestId
    ) -> Response:
        api_request = _with_workspace_header(body, request)
        turn = await OpenAIConversationTurn.begin(
            caller,
            api_request,
            RetriedRequestConversationTracker(caller, api_request, request, request_id),
        )
        with_usage = bool((body.stream_options or {}).get("include_usage"))
        return _OpenAIStreamingOrJsonResponse(
            turn, chat.completion, lambda: chat.chunks(turn, with_usage)
        )

    @router.post("/responses")
    @requires_role("operate")
    async def respond(
        caller: CurrentCaller,
        body: IncomingOpenAIResponsesRequest,
        request: Request,
        request_id: RequestId,
    ) -> Response:
        after = body.previous_response_id and body.previous_response_id.removeprefix(
            responses.PREFIX
        )
        api_request = _with_workspace_header(body, request)
        turn = await OpenAIConversationTurn.begin(
            caller,
            api_request,
            RetriedRequestConversationTracker(caller, api_request, request, request_id),
            after,
        )
        return _OpenAIStreamingOrJsonResponse(
            turn, responses.response, lambda: responses.events(turn)
        )

    return router


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": AGENT}


def _with_workspace_header(
    body: BaseIncomingOpenAIRequest, request: Request
) -> BaseIncomingOpenAIRequest:
    """Reads the workspace from a header, because many chat clients cannot add to the body."""
    if folder := request.headers.get(WORKSPACE):
        given = body.handrail.model_dump(exclude_unset=True)
        body.handrail = body.handrail.model_validate({"workspace": folder} | given)
    return body


class _OpenAIStreamingOrJsonResponse(Response):
    """Waits for the turn to end, or for the client to hang up."""

    def __init__(
        self,
        turn: OpenAIConversationTurn,
        whole: Callable[[OpenAIConversationTurn], Json],
        pieces: Callable[[], AsyncGenerator[Json | str]],
    ) -> None:
        super().__init__()
        self._turn, self._whole, self._pieces = turn, whole, pieces
        # A client that tried again would have the task done twice.
        self._ours = {CONVERSATION: turn.state.id, "X-Should-Retry": "false"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hung_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        response = (
            self._stream(send) if self._turn.request.stream else self._wait(scope, receive, send)
        )
        await first_completed(response, hung_up())
        await self._turn.abandon()

    async def _wait(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async for _ in self._turn.progress():
                pass
            status, body = 200, self._whole(self._turn)
        except HandrailError as error:
            status, body = 500, openai_error_body(500, str(error), error.code)
        await JSONResponse(body, status, self._ours)(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        async def say(text: str) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                await say(": working\n\n")

        named = self._ours | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        headers = [(name.lower().encode(), value.encode()) for name, value in named.items()]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async with background(beat()), aclosing(self._pieces()) as pieces:
            async for piece in pieces:
                kind = isinstance(piece, dict) and piece.get("type")
                data = piece if isinstance(piece, str) else json.dumps(piece)
                event_line = f"event: {kind}\n" if kind else ""
                # Send both lines at once, because a heartbeat between them would end the event.
                await say(f"{event_line}data: {data}\n\n")
        await send({"type": "http.response.body"})
