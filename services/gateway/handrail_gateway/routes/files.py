"""The routes for a conversation's files. The gateway forwards each request to a runtime."""

import posixpath
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from handrail_core.files import runtime_queries
from handrail_core.files.file_upload import upload_file, wait_until_placed
from handrail_gateway.auth.callers import AuthenticatedCaller, CallerConversations, CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import Point
from handrail_gateway.routes.conversations import BINARY, BYTES, checked_id
from handrail_schemas.api.keys import covers
from handrail_schemas.events.envelope import Event
from handrail_schemas.rpc.files import ChangeList, FolderListingPage, Since, WorkspaceFilesQuery

SOURCE, MASKED = "Handrail-Source", "Handrail-Masked"

Path = Annotated[str, Query(description="From the top of the workspace, or as the agent sees it.")]
After = Annotated[str, Query(max_length=4096, description="The last one of the previous page.")]

# No type is ever taken from a file's name or content, so no browser runs one as a page.
_TYPES = {"file": BINARY, "archive": "application/gzip", "diff": "text/plain"}


def add_file_routes(router: APIRouter) -> None:
    def giving(wants: str) -> dict[str, Any]:
        body = {"content": {_TYPES[wants]: BYTES["content"][BINARY]}}
        return {"response_class": Response, "responses": {200: body}}

    @router.get("/conversations/{id}/files", response_model=FolderListingPage)
    @requires_role("observe")
    async def list_files(
        caller: CurrentCaller, id: str, path: Path = "", after: After = ""
    ) -> Response:
        """List a folder's entries, in order of name."""
        return await _answer(caller, id, "list", path, after=after)

    @router.get("/conversations/{id}/file", **giving("file"))
    @requires_role("observe")
    async def get_file(caller: CurrentCaller, id: str, path: Path) -> Response:
        return await _answer(caller, id, "file", path)

    @router.get("/conversations/{id}/archive", **giving("archive"))
    @requires_role("observe")
    async def get_archive(caller: CurrentCaller, id: str, path: Path = "") -> Response:
        """Download a folder as a .tar.gz."""
        return await _answer(caller, id, "archive", path)

    @router.get("/conversations/{id}/changes", response_model=ChangeList)
    @requires_role("observe")
    async def get_changes(
        caller: CurrentCaller,
        id: str,
        path: Path = "",
        since: Since = "start",
        after: After = "",
        start: Annotated[Point | None, Query(alias="from")] = None,
        to: Point | None = None,
    ) -> Response:
        """List the files that differ from the start or from HEAD, or between two points."""
        return await _answer(
            caller, id, "changes", path, since=since, after=after, start=start, to=to
        )

    @router.get("/conversations/{id}/diff", **giving("diff"))
    @requires_role("observe")
    async def get_diff(
        caller: CurrentCaller,
        id: str,
        path: Path = "",
        since: Since = "start",
        start: Annotated[Point | None, Query(alias="from")] = None,
        to: Point | None = None,
    ) -> Response:
        """Get the changes since the start or HEAD, or between two points, as a git patch."""
        return await _answer(caller, id, "diff", path, since=since, start=start, to=to)

    @router.put(
        "/conversations/{id}/file",
        status_code=201,
        responses={202: {"model": Event}},
        openapi_extra={"requestBody": BYTES},
    )
    @requires_role("operate")
    async def put_file(
        conversations: CallerConversations,
        id: str,
        path: Path,
        request: Request,
        response: Response,
    ) -> Event:
        """Upload the body: 201 once it is in the workspace, and 202 if it has to wait."""
        data = await request.body()
        state = await conversations.load(checked_id(id))
        event = await upload_file(conversations, state, path, data)
        if not await wait_until_placed(conversations, state, event):
            response.status_code = 202
        return event


async def _answer(
    caller: AuthenticatedCaller, id: str, wants: str, path: str, **more: str | None
) -> Response:
    conversations = caller.tenant.conversations
    state = await conversations.load(checked_id(id))
    # The live folder has files that checkpoints leave out, such as an ignored `.env`. An operator
    # could get those through the agent anyway, but an observer must see only what the log holds.
    params = {"conversation": id, "wants": wants, "live": covers(caller.role, "operate")}
    params["path"] = runtime_queries.relative_path(path, state)
    query = WorkspaceFilesQuery.model_validate(params | more)
    answer = await runtime_queries.query_files(conversations.log, state.sandbox.host, query)
    headers = {"Content-Length": str(answer.size), SOURCE: answer.source}
    headers |= {MASKED: "true"} if answer.masked else {}
    if wants in ("file", "archive"):
        name = posixpath.basename(query.path) or "workspace"
        if wants == "archive":
            name += ".tar.gz"
        headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    body = runtime_queries.stream_answer(conversations.log, answer)
    return StreamingResponse(body, 200, headers, _TYPES.get(wants, "application/json"))
