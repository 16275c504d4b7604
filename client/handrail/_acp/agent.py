"""The agent's side of the Agent Client Protocol (ACP), which answers an editor's requests."""

import binascii
from base64 import b64decode
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, get_args

from acp import PROTOCOL_VERSION, Client, RequestError, schema as acp

from handrail._acp.session import AcpSession
from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.new_conversations import prepare_conversation, upload_and_create
from handrail._settings import Settings
from handrail_core import attachments
from handrail_schemas import __version__
from handrail_schemas.errors import HandrailError, InvalidInputError, ResourceNotFoundError
from handrail_schemas.events import payloads as p
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import well_formed

_MODES = [
    acp.SessionMode(id="build", name="Build", description="It may change the files."),
    acp.SessionMode(id="plan", name="Plan", description="The workspace is read-only."),
]


@asynccontextmanager
async def _as_request_errors() -> AsyncIterator[None]:
    try:
        yield
    except HandrailError as error:
        codes = {ResourceNotFoundError.code: -32002, InvalidInputError.code: -32602}
        raise RequestError(codes.get(error.code, -32603), str(error)) from None


class AcpEditorRequestHandler:
    """Handles an editor's ACP requests. The protocol library calls these methods by name."""

    def __init__(
        self, settings: Settings, backend: ConversationBackendWithSettings, flags: dict[str, Any]
    ) -> None:
        self._settings, self._backend, self._flags = settings, backend, flags
        self._sessions: dict[str, AcpSession] = {}

    def on_connect(self, editor: Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> acp.InitializeResponse:
        return acp.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=acp.Implementation(name="handrail", title="Handrail", version=__version__),
            agent_capabilities=acp.AgentCapabilities(
                load_session=True,
                prompt_capabilities=acp.PromptCapabilities(image=True, embedded_context=True),
            ),
        )

    @_as_request_errors()
    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> acp.NewSessionResponse:
        created = prepare_conversation(self._settings, cwd, unattended=False, upload=False)
        session = await self._open(
            await upload_and_create(self._backend, created, False, {}), mcp_servers
        )
        return acp.NewSessionResponse(session_id=session.state.id, modes=_modes(session))

    @_as_request_errors()
    async def load_session(
        self, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> acp.LoadSessionResponse:
        await self._backend.conversations.load(session_id)
        return acp.LoadSessionResponse(modes=_modes(await self._open(session_id, mcp_servers)))

    @_as_request_errors()
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        if mode_id not in get_args(p.Mode):
            raise InvalidInputError("The modes are build and plan.")
        change = p.SettingsChange.model_validate({"mode": mode_id})
        await self._backend.conversations.submit(self._session(session_id).state.id, change)

    @_as_request_errors()
    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> acp.PromptResponse:
        session, blobs = self._session(session_id), self._backend.conversations.blobs
        try:
            pictures = [b64decode(block.data) for block in prompt if block.type == "image"]
        except binascii.Error:
            raise InvalidInputError("An image is not in base64.") from None
        images = await attachments.store(blobs, attachments.read(pictures))
        text = well_formed("\n".join(_text_of(block) for block in prompt)).strip()
        if not (text or images):
            raise InvalidInputError("The prompt is empty.")
        message = p.UserMessagePayload(text=text or "See the images.", images=images)
        return acp.PromptResponse(stop_reason=await session.prompt(message))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    async def _open(self, id: str, mcp_servers: Sequence[Any] | None) -> AcpSession:
        self._sessions[id] = session = AcpSession(self._backend, id, self._editor, self._flags)
        if mcp_servers:
            names = well_formed(", ".join(server.name for server in mcp_servers))
            session.notice = (
                f"Handrail does not use the MCP servers that the editor offers ({names}). "
                "To use one, add it to the project's `.mcp.json`.\n\n"
            )
        await session.catch_up()
        return session

    def _session(self, id: str) -> AcpSession:
        if id not in self._sessions:
            raise ResourceNotFoundError(f"There is no session {id[:64]}. Load it first.")
        return self._sessions[id]


def _modes(session: AcpSession) -> acp.SessionModeState:
    mode = settings_of(session.state).mode
    return acp.SessionModeState(current_mode_id=mode, available_modes=_MODES)


def _text_of(block: Any) -> str:
    match block:
        case acp.TextContentBlock(text=text):
            return text
        case acp.ResourceContentBlock(uri=uri):
            return f"[See {uri}]"
        case acp.EmbeddedResourceContentBlock(resource=acp.TextResourceContents() as file):
            return f"[The editor has {file.uri} as:]\n{file.text}\n[End of {file.uri}]"
        case acp.EmbeddedResourceContentBlock(resource=file):
            return f"[See {file.uri}]"
        case acp.ImageContentBlock():
            return ""
    raise InvalidInputError("A prompt can hold text, images and files, but not audio.")
