"""What all gateways know about a request that carries an `Idempotency-Key`.

1. A record changes only by compare-and-set, so one attempt at a time holds it.
2. The holder rewrites the record while it works. A record that stays unchanged for LEASE_SECONDS
   has lost its gateway. No two clocks are compared.
3. A request can hold secrets, and a response can hold a new API key. So the request's fingerprint
   is keyed and the response is encrypted, with a secret that only the caller can supply.
"""

import asyncio
import hashlib
import hmac
import time
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Literal

from cryptography.fernet import Fernet
from pydantic import BaseModel, ConfigDict

from handrail_bus.nats.records import EXPIRING_BUCKET, KeyValueRecordStore
from handrail_gateway.auth.callers import CONFIGURED_KEY_ID, AuthenticatedCaller
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.formats.json_values import canonical

POLL_SECONDS = 0.1
LEASE_SECONDS = 5
RENEW_SECONDS = LEASE_SECONDS / 3
RECORD_KIND = "chat"
"""Shared with OpenAI chats, because deployed NATS permissions let a gateway write this kind."""


class StoredIdempotentResponse(BaseModel):
    """An HTTP response that is kept for repeats of its request."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class StoredIdempotentAttempt(BaseModel):
    """The stored state of one attempt to serve a request."""

    request_id: str
    fingerprint: str
    state: Literal["running", "ended"] = "running"
    response: bytes | None = None
    """Encrypted. It is missing if the response was too large, incomplete or not final."""


class IdempotencyRecordClient:
    """Reads, writes and renews the shared record of one caller's idempotency key."""

    def __init__(self, caller: AuthenticatedCaller, api_key: str, idempotency_key: str) -> None:
        self._records = KeyValueRecordStore(
            caller.tenant.conversations.log.connection, EXPIRING_BUCKET, RECORD_KIND
        )
        name = hashlib.sha256(canonical([caller.key_id, idempotency_key])).hexdigest()
        self._name = f"request-{name[:48]}"
        master = _stretched(api_key) if caller.key_id == CONFIGURED_KEY_ID else api_key.encode()
        secret = hmac.digest(master, idempotency_key.encode(), "sha512")
        self._fingerprint_key = secret[:32]
        self._cipher = Fernet(urlsafe_b64encode(secret[32:]))
        self._revision = 0

    def new_fingerprint(self) -> hmac.HMAC:
        return hmac.new(self._fingerprint_key, digestmod="sha256")

    def encrypt(self, response: StoredIdempotentResponse) -> bytes:
        return self._cipher.encrypt(response.model_dump_json().encode())

    def decrypt(self, data: bytes) -> StoredIdempotentResponse:
        return StoredIdempotentResponse.model_validate_json(self._cipher.decrypt(data))

    async def read(self) -> StoredIdempotentAttempt | None:
        record = await self._records.get(self._name)
        self._revision = record.revision
        return StoredIdempotentAttempt.model_validate_json(record.data) if record.data else None

    async def write(self, attempt: StoredIdempotentAttempt | None) -> bool:
        """Returns False if another gateway has written since this one last read or wrote."""
        data = attempt.model_dump_json().encode() if attempt else b""
        revision = await self._records.put(self._name, data, self._revision)
        if revision is None:
            return False
        self._revision = revision
        return True

    async def wait_for_holder(self, fingerprint: str) -> StoredIdempotentAttempt | None:
        """Reads the record, once no live gateway is working on a request with this fingerprint."""
        revision, changed_at = 0, time.monotonic()
        while True:
            attempt = await self.read()
            if attempt is None or attempt.state == "ended" or attempt.fingerprint != fingerprint:
                return attempt
            if self._revision != revision:
                revision, changed_at = self._revision, time.monotonic()
            elif time.monotonic() - changed_at > LEASE_SECONDS:
                return attempt
            await asyncio.sleep(POLL_SECONDS)

    @asynccontextmanager
    async def keep_renewed(self, attempt: StoredIdempotentAttempt) -> AsyncIterator[None]:
        """Shows the other gateways that this one is alive, for as long as the block runs."""
        ended = asyncio.Event()

        async def renew() -> None:
            while not ended.is_set():
                try:
                    await asyncio.wait_for(ended.wait(), RENEW_SECONDS)
                except TimeoutError:
                    with suppress(ServiceUnavailableError):
                        await self.write(attempt)

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            ended.set()
            await task  # a write that was cancelled would leave the revision unknown


@cache
def _stretched(configured_key: str) -> bytes:
    """A person chose this key. A slow hash keeps a reader of the bus from guessing it."""
    return hashlib.scrypt(configured_key.encode(), salt=b"idempotency", n=2**14, r=8, p=1)
