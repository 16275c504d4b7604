"""The WebSocket routes. Each frame is one JSON object, and messages from clients are ignored."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect, status
from pydantic import BaseModel

from handrail_common.tasks import first_completed
from handrail_gateway.auth.callers import (
    PROTOCOL,
    Authenticator,
    CallerConversations,
    CurrentCaller,
)
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.config import TenantContext
from handrail_gateway.fanout import EventFanout
from handrail_gateway.routes.conversations import After, checked_id
from handrail_schemas.errors import ResourceNotFoundError, ServiceUnavailableError, one_line

CLOSE_SECONDS = 30

Kinds = Annotated[str, Query(max_length=2000)]


def add_stream_routes(
    router: APIRouter, authenticator: Authenticator, tenants: Mapping[str, TenantContext]
) -> None:
    fanouts = {name: EventFanout(tenant.conversations) for name, tenant in tenants.items()}

    @router.websocket("/conversations/{id}/stream")
    @requires_role("observe")
    async def stream(
        caller: CurrentCaller, socket: WebSocket, id: str, after: After = 0, summaries: bool = False
    ) -> None:
        if not await caller.tenant.conversations.last_seq(checked_id(id)):
            raise ResourceNotFoundError(f"There is no conversation {id}.")
        await caller.tenant.conversations.refuse_deleted(id)
        fanout = fanouts[caller.tenant_name]
        await relay(socket, fanout.serve(id, after, socket.send_text, summaries))

    @router.websocket("/stream")
    @requires_role("observe")
    async def stream_all(
        conversations: CallerConversations, socket: WebSocket, after: After = 0, kinds: Kinds = ""
    ) -> None:
        events = conversations.observe(after, kinds.replace(",", " ").split())
        await relay(socket, _send_each(socket, events))

    @router.websocket("/heads/stream")
    @requires_role("observe")
    async def stream_heads(conversations: CallerConversations, socket: WebSocket) -> None:
        await relay(socket, _send_each(socket, conversations.heads()))

    async def relay(socket: WebSocket, sending: Coroutine[Any, Any, None]) -> None:
        code, reason = status.WS_1013_TRY_AGAIN_LATER, ""
        with suppress(WebSocketDisconnect, TimeoutError):
            await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
            try:
                watch = authenticator.until_refused(socket.scope["caller"])
                if not (refusal := await first_completed(_until_closed(socket), sending, watch)):
                    return
                reason = refusal.detail
                code = code if refusal.status_code == 503 else status.WS_1008_POLICY_VIOLATION
            except ServiceUnavailableError as error:
                reason = str(error)
            except ResourceNotFoundError as error:
                code, reason = status.WS_1008_POLICY_VIOLATION, str(error)
            async with asyncio.timeout(CLOSE_SECONDS):  # a stalled client cannot be told
                await socket.close(code, one_line(reason, 120))


async def _send_each(socket: WebSocket, items: AsyncGenerator[BaseModel]) -> None:
    async with aclosing(items):
        async for item in items:
            await socket.send_text(item.model_dump_json())


async def _until_closed(socket: WebSocket) -> None:
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass
