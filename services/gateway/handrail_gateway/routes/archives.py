"""The routes that verify, export, import and delete whole conversations."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from handrail_gateway.auth.callers import CallerConversations, CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import VerifyConversationHashChainRequest
from handrail_gateway.routes.conversations import checked_id
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.hash_chain import HashChainVerificationResult
from handrail_schemas.events.payloads import ConversationDeletedPayload
from handrail_schemas.fold.summary import Summary, summarize
from handrail_schemas.limits import EXPORT_BYTES, MIB, TRANSFERS
from handrail_schemas.rpc.queries import ConversationDeletionResult

ZIP = "application/zip"
_FILE = {"content": {ZIP: {"schema": {"type": "string", "format": "binary"}}}}


def add_archive_routes(router: APIRouter, spool: Path) -> None:
    transfers = list[IO[bytes]]()

    @contextmanager
    def spooled() -> Iterator[IO[bytes]]:
        transfers[:] = [file for file in transfers if not file.closed]
        if len(transfers) >= TRANSFERS:
            raise ServiceUnavailableError(
                f"{TRANSFERS} exports or imports are under way. Try again shortly."
            )
        try:
            with tempfile.TemporaryFile(dir=spool) as file:
                transfers.append(file)
                yield file
        except OSError as error:
            raise ServiceUnavailableError(
                f"The gateway cannot hold the file: {error.strerror}."
            ) from None

    @router.post("/conversations/{id}/verifications")
    @requires_role("observe")
    async def verify(
        conversations: CallerConversations, id: str, body: VerifyConversationHashChainRequest
    ) -> HashChainVerificationResult:
        """Check the stream and the database against the signed heads. `fault` is null if sound."""
        return await conversations.verify(checked_id(id), body.heads, body.keys)

    @router.get("/conversations/{id}/export", response_class=Response, responses={200: _FILE})
    @requires_role("observe")
    async def get_export(caller: CurrentCaller, id: str) -> Response:
        """Export the conversation, with its sub-agents and artifacts, as one file."""
        with ExitStack() as held:
            file = held.enter_context(spooled())
            await caller.tenant.exporter.export(checked_id(id), file)
            headers = {
                "Content-Length": str(file.tell()),
                "Content-Disposition": f"attachment; filename={id}.handrail.zip",
            }
            return _TemporaryFileResponse(file, held.pop_all(), headers)

    @router.post("/imports", status_code=201, openapi_extra={"requestBody": _FILE})
    @requires_role("operate", body_bytes=EXPORT_BYTES)
    async def create_import(
        caller: CurrentCaller, conversations: CallerConversations, request: Request
    ) -> Summary:
        """Create a conversation from the export in the body. It does not start by itself."""
        with spooled() as file:
            async for piece in request.stream():
                file.write(piece)
            id = await caller.tenant.exporter.import_(file)
            return summarize(await conversations.load(id))

    @router.delete("/conversations/{id}")
    @requires_role("admin")
    async def delete_conversation(
        caller: CurrentCaller,
        conversations: CallerConversations,
        id: str,
        by: Annotated[str, Query(max_length=200)] = "",
        reason: str = "",
    ) -> ConversationDeletionResult:
        """Delete a conversation and its sub-agents, for good."""
        deletion = ConversationDeletedPayload(by=caller.attribution(by), reason=reason)
        return ConversationDeletionResult(
            conversations=list(await conversations.delete(checked_id(id), deletion))
        )


class _TemporaryFileResponse(StreamingResponse):
    """Streams a temporary file, and closes it however the response ends."""

    def __init__(self, file: IO[bytes], held: ExitStack, headers: dict[str, str]) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            file.seek(0)
            while piece := file.read(MIB):
                yield piece

        super().__init__(pieces(), 200, headers, ZIP)
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await super().__call__(scope, receive, send)
