"""The HTTP and WebSocket client for a gateway."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import IO, Any
from urllib.parse import quote, urlencode

import aiohttp

from handrail_schemas.api.keys import (
    ApiKeyListResponse,
    ApiKeyMetadata,
    CreateApiKeyRequest,
    IssuedKey,
)
from handrail_schemas.errors import (
    HandrailError,
    InvalidInputError,
    ResourceNotFoundError,
    ServiceUnavailableError,
    StateConflictError,
    one_line,
)
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.hash_chain import HashChainVerificationResult, SignedHashChainHead
from handrail_schemas.events.payloads import (
    KIND_OF,
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    EventPayload,
)
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest, new_id
from handrail_schemas.limits import EVENT_BYTES, MIB
from handrail_schemas.policy.secrets import checked_value
from handrail_schemas.rpc.queries import (
    ConversationDeletionResult,
    ConversationListQuery,
    ConversationListResponse,
    CostQuery,
    CostReport,
    EventSearchResults,
    EventTextSearchQuery,
    RuntimeSharesClientFolderAnswer,
    RuntimeSharesClientFolderQuery,
)
from handrail_schemas.rpc.secret_masks import SecretFingerprintList
from handrail_schemas.subjects import is_name

MAX_RETRY_SECONDS = 60

_ERRORS: dict[int, type[HandrailError]] = {
    404: ResourceNotFoundError,
    409: StateConflictError,
    413: InvalidInputError,
    422: InvalidInputError,
}
_TRANSFER_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=3600)
_NO_SOCKET = "The key has too many WebSockets or requests at the gateway. Close some, and retry."


class GatewayClient:
    """Implements `ConversationStoreProtocol` and `ExportImportProtocol` by calling a gateway."""

    def __init__(self, url: str, api_key: str) -> None:
        self.blobs = _GatewayBlobClient(self)
        self.keys = _GatewayApiKeyClient(self)
        self._url = url.rstrip("/")
        self._http = aiohttp.ClientSession(headers={"Authorization": f"Bearer {api_key}"})
        self._reached = False

    async def aclose(self) -> None:
        await self._http.close()

    async def create(
        self,
        settings: ConversationCreatedPayload,
        only: set[str] | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> str:
        """Send the settings that were set, or those named in `only`. The gateway adds the rest."""
        fields = settings.model_dump(include=only or settings.model_fields_set, exclude_none=True)
        if secrets:
            fields["secrets"] = dict(secrets)
        return str((await self.call("POST", "/conversations", retry_seconds=0, json=fields))["id"])

    async def fork(self, conversation: str, at: str | None, changes: dict[str, Any]) -> str:
        body = {"at": at, "settings": changes}
        return str((await self.call("POST", _path(conversation, "forks"), 0, json=body))["id"])

    async def delete(
        self, conversation: str, deletion: ConversationDeletedPayload
    ) -> Sequence[str]:
        answer = await self.call("DELETE", _path(conversation), 0, params=deletion.model_dump())
        return ConversationDeletionResult.model_validate(answer).conversations

    async def verify(
        self, conversation: str, kept: Sequence[SignedHashChainHead] = (), keys: Sequence[str] = ()
    ) -> HashChainVerificationResult:
        heads = [head.model_dump() for head in kept if head.conversation == conversation]
        path, body = _path(conversation, "verifications"), {"heads": heads, "keys": keys}
        return HashChainVerificationResult.model_validate(await self.call("POST", path, json=body))

    async def export(self, conversation: str, file: IO[bytes]) -> None:
        await self.call(
            "GET", _path(conversation, "export"), 0, into=file, timeout=_TRANSFER_TIMEOUT
        )

    async def import_(self, file: IO[bytes]) -> str:
        body = _ReplayableBody(file)
        return str(
            (await self.call("POST", "/imports", 0, data=body, timeout=_TRANSFER_TIMEOUT))["id"]
        )

    async def post(self, conversation: str, payload: EventPayload, key: str | None = None) -> None:
        with suppress(StateConflictError):
            await self.submit(conversation, payload, key)

    async def submit(
        self, conversation: str, payload: EventPayload, key: str | None = None
    ) -> Event:
        body = {
            "kind": KIND_OF[type(payload)],
            "payload": payload.model_dump(exclude_unset=True),
            "idempotency_key": key or new_id(),
        }
        return Event.model_validate(
            await self.call("POST", _path(conversation, "events"), json=body)
        )

    async def set_secret(self, conversation: str, name: str, value: str) -> Event:
        body = {"value": checked_value(name, value)}
        return Event.model_validate(
            await self.call("PUT", _path(conversation, "secrets", name), json=body)
        )

    async def read(self, state: ConversationState) -> AsyncGenerator[Event]:
        more = True
        while more:
            page = await self.call("GET", _path(state.id, "events"), params={"after": state.seq})
            more = page["more"]
            for event in page["events"]:
                yield fold(state, Event.model_validate(event))

    async def load(self, conversation: str) -> ConversationState:
        state = ConversationState(conversation)
        async for _ in self.read(state):
            pass
        return state

    async def last_seq(self, conversation: str) -> int:
        return int((await self.call("GET", _path(conversation)))["seq"])

    async def resolve(self, prefix: str) -> str:
        return str((await self.call("GET", _path(prefix), params={"prefix": "true"}))["id"])

    async def list(self, query: ConversationListQuery) -> ConversationListResponse:
        # As text, because aiohttp takes no booleans.
        params = {k: str(value) for k, value in query.model_dump(exclude_defaults=True).items()}
        return ConversationListResponse.model_validate(
            await self.call("GET", "/conversations", params=params)
        )

    async def check_folder_access(
        self, query: RuntimeSharesClientFolderQuery
    ) -> RuntimeSharesClientFolderAnswer:
        answer = await self.call("GET", "/folder", retry_seconds=0, params=query.model_dump())
        return RuntimeSharesClientFolderAnswer.model_validate(answer)

    async def saved_fingerprints(self) -> SecretFingerprintList:
        return SecretFingerprintList.model_validate(await self.call("GET", "/secret-fingerprints"))

    async def cost(self, query: CostQuery) -> CostReport:
        params = query.model_dump(mode="json", exclude_none=True)
        return CostReport.model_validate(await self.call("GET", "/cost", params=params))

    async def search(self, query: EventTextSearchQuery) -> EventSearchResults:
        return EventSearchResults.model_validate(
            await self.call("GET", "/search", params=query.model_dump())
        )

    async def watch(self, state: ConversationState) -> AsyncGenerator[Event | LiveProgressFrame]:
        async with aclosing(self._frames(_path(state.id), state.seq, _path(state.id))) as items:
            async for item in items:
                yield fold(state, Event(**item)) if "seq" in item else LiveProgressFrame(**item)

    async def observe(self, after: int, kinds: Sequence[str] = ()) -> AsyncGenerator[Event]:
        async with aclosing(self._frames("", after, "/cost", kinds=",".join(kinds))) as items:
            async for item in items:
                yield Event(**item)

    async def heads(self) -> AsyncGenerator[SignedHashChainHead]:
        async with aclosing(self._frames("/heads", 0, "/cost")) as items:
            async for item in items:
                yield SignedHashChainHead(**item)

    async def _frames(
        self, path: str, after: int, probe: str, **more: str
    ) -> AsyncGenerator[dict[str, Any]]:
        """Follow a WebSocket stream, and reconnect after the last event whenever it is cut."""
        throttled = _HttpRetryAfterBackoff()
        while True:
            url = f"{self._url}/api/v1{path}/stream?{urlencode({'after': after} | more)}"
            try:
                async with self._http.ws_connect(
                    url, heartbeat=20, max_msg_size=2 * EVENT_BYTES
                ) as socket:
                    throttled = _HttpRetryAfterBackoff()
                    async for message in socket:
                        if message.type is aiohttp.WSMsgType.TEXT:
                            item = message.json()
                            after = item.get("seq", after)
                            yield item
            except (aiohttp.ClientError, OSError) as error:
                if isinstance(error, aiohttp.WSServerHandshakeError) and error.status == 429:
                    await throttled.wait(error.headers or {}, _NO_SOCKET)
                    continue
                await asyncio.sleep(0.2)
                await self.call("GET", probe)  # waits for the gateway, or says why not

    async def call(
        self,
        method: str,
        path: str,
        retry_seconds: float = MAX_RETRY_SECONDS,
        into: IO[bytes] | None = None,
        **options: Any,
    ) -> Any:
        """Send a request. Retries at a rate limit, and in an outage if the gateway once worked."""
        deadline, throttled = time.monotonic() + retry_seconds, _HttpRetryAfterBackoff()
        while True:
            try:
                async with self._http.request(
                    method, f"{self._url}/api/v1{path}", **options
                ) as response:
                    self._reached = True
                    is_json = response.content_type == "application/json"
                    if response.status == 204:
                        return None
                    if response.ok and into:
                        async for piece in response.content.iter_any():
                            into.write(piece)
                        return None
                    if response.ok:
                        return await (response.json() if is_json else response.read())
                    detail = (await response.json()).get("detail") if is_json else None
                    problem = one_line(str(detail or f"HTTP {response.status}"))
                    if response.status == 429:  # nothing was done, so any request may be repeated
                        await throttled.wait(response.headers, problem)
                        continue
                    if response.status == 401:
                        raise HandrailError(
                            f"{self._url} refused the key. Check HANDRAIL_API_KEY: "
                            "it may have expired, been revoked, or be off after a restore."
                        )
                    if response.status == 404 and detail in (None, "Not Found"):
                        raise HandrailError(
                            f"{self._url} is not a Handrail gateway. Check its URL."
                        )
                    if response.status < 500:
                        raise _ERRORS.get(response.status, HandrailError)(problem)
            except (aiohttp.ClientError, OSError) as error:
                problem = one_line(str(error))
            if time.monotonic() >= deadline or not self._reached:
                raise ServiceUnavailableError(f"Cannot use the gateway at {self._url}: {problem}")
            await asyncio.sleep(0.2)


class _HttpRetryAfterBackoff:
    """Waits as long as Retry-After asks, and gives up once the total wait would be too long."""

    def __init__(self) -> None:
        self._waited = 0

    async def wait(self, headers: Mapping[str, str], problem: str) -> None:
        try:
            seconds = max(1, int(headers.get("Retry-After", "")))
        except ValueError:
            seconds = 1
        self._waited += seconds
        if self._waited > MAX_RETRY_SECONDS:
            raise ServiceUnavailableError(problem)
        await asyncio.sleep(seconds)


class _ReplayableBody:
    """A file that can be sent again, and that aiohttp does not close."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        self._file.seek(0)
        while piece := self._file.read(MIB):
            yield piece


class _GatewayApiKeyClient:
    """Manages API keys through the gateway."""

    def __init__(self, gateway: GatewayClient) -> None:
        self._gateway = gateway

    async def create(self, wanted: CreateApiKeyRequest) -> IssuedKey:
        body = wanted.model_dump(mode="json")
        return IssuedKey(**await self._gateway.call("POST", "/keys", retry_seconds=0, json=body))

    async def list(self) -> list[ApiKeyMetadata]:
        return ApiKeyListResponse(**await self._gateway.call("GET", "/keys")).keys

    async def revoke(self, id: str) -> None:
        await self._gateway.call("DELETE", self._path(id))

    async def enable(self, id: str) -> None:
        await self._gateway.call("PUT", f"{self._path(id)}/enabled")

    def _path(self, id: str) -> str:
        if not is_name(id):
            raise ResourceNotFoundError("That is not a key's id. See `handrail keys list`.")
        return f"/keys/{id}"


class _GatewayBlobClient:
    """Stores and fetches blobs through the gateway."""

    def __init__(self, gateway: GatewayClient) -> None:
        self._gateway = gateway

    async def put(self, data: bytes) -> str:
        await self._gateway.call("POST", "/blobs", data=data)
        return digest(data)

    async def protect(self, name: str) -> bool:
        with suppress(ResourceNotFoundError, InvalidInputError):
            await self._gateway.call("PUT", f"/blobs/{quote(name, safe=':')}")
            return True
        return False

    async def get(self, name: str) -> bytes | None:
        with suppress(ResourceNotFoundError):
            data: bytes = await self._gateway.call("GET", f"/blobs/{name}")
            return data if digest(data) == name else None
        return None


def _path(conversation: str, *rest: str) -> str:
    if not is_name(conversation):
        raise ResourceNotFoundError(f"{conversation[:80]!r} is not a conversation id.")
    return "/".join(["/conversations", conversation, *rest])
