"""Puts one file into a conversation's workspace."""

import asyncio
from contextlib import aclosing, suppress

from handrail_core import sealing
from handrail_core.conversations import ConversationStore
from handrail_core.files.runtime_queries import check_served, query_files, relative_path
from handrail_schemas.errors import InvalidInputError, StateConflictError
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import FileUploadPayload, UploadWrittenToWorkspacePayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import UPLOAD_SECONDS
from handrail_schemas.policy.secrets import UPLOAD
from handrail_schemas.rpc.files import WorkspaceFilesQuery


async def upload_file(
    conversations: ConversationStore, state: ConversationState, path: str, data: bytes
) -> Event:
    """Post an upload. The data is sealed if a runtime says that the path is sensitive."""
    log, upload = (
        conversations.log,
        FileUploadPayload(path=relative_path(path, state), blob=digest(data)),
    )
    if not upload.path or path.endswith("/"):
        raise InvalidInputError("path: name the file, and not only its folder.")
    await check_served(log, state)
    query = WorkspaceFilesQuery(conversation=state.id, wants="sensitivity", path=upload.path)
    if (await query_files(log, state.sandbox.host, query)).masked:
        key = await conversations.sealing_key()
        data = await asyncio.to_thread(sealing.seal_bytes, key, data, log.tenant, state.id, UPLOAD)
        upload = FileUploadPayload(path=upload.path, blob=digest(data), sealed=True)
    await conversations.blobs.put(data)
    return await conversations.submit(state.id, upload)


async def wait_until_placed(
    conversations: ConversationStore, state: ConversationState, upload: Event
) -> bool:
    """Waits for the upload to be placed. Returns False on a timeout or while an action runs.

    Raises StateConflictError if the upload will never be placed.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(UPLOAD_SECONDS), aclosing(conversations.watch(state)) as log:
            async for event in log:
                if not isinstance(event, Event) or event.seq < upload.seq:
                    continue
                if upload.event_id not in state.files.uploads:
                    ending = content(event)
                    if isinstance(ending, UploadWrittenToWorkspacePayload) and not ending.problem:
                        return True
                    why = (
                        ending.problem
                        if isinstance(ending, UploadWrittenToWorkspacePayload)
                        else event.payload["message"]
                    )
                    raise StateConflictError(f"The file was not placed. {why}")
                if state.claimed:
                    break
    return False
