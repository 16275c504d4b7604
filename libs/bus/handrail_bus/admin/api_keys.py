"""Stores every tenant's API keys as digests, in one bucket that all gateways share.

1. A key is `hr_<id>_<256 random bits>`, so a fast hash is enough.
2. Keys are checked against a copy in memory that is at most FRESH_SECONDS old. If the bucket
   cannot be read, no key is accepted.
3. A key that the copy lacks may be new, so the bucket is read again. All waiting callers share one
   read, and reads are spaced out, so bad keys cost the bus little and use no memory.
4. Only a write creates the bucket, so a gateway that just checks keys never obstructs a restore.

The same bucket holds each tenant's saved secrets, as records that are opaque to this module.
"""

import asyncio
import hmac
import json
import re
import secrets
import time
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from nats.js import JetStreamContext
from nats.js.errors import KeyWrongLastSequenceError, NotFoundError
from pydantic import ValidationError

from handrail_bus.nats.connection import REQUEST_SECONDS, NatsConnection
from handrail_bus.nats.records import ensure_bucket
from handrail_bus.nats.streams import key_value
from handrail_schemas.api.keys import ApiKeyMetadata, CreateApiKeyRequest, IssuedKey
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import (
    InvalidInputError,
    ResourceNotFoundError,
    ServiceUnavailableError,
)
from handrail_schemas.events.payloads import Digest
from handrail_schemas.formats.json_values import digest, new_id
from handrail_schemas.limits import KEYS_PER_TENANT

BUCKET = "handrail_keys"
KEY_STREAM = f"KV_{BUCKET}"
FRESH_SECONDS = 1.0
SPACING_SECONDS = 0.05

_PREFIX = f"$KV.{BUCKET}."
_KEY = re.compile(r"hr_([0-9a-f]{16})_[0-9a-f]{64}")


class _StoredApiKey(LazyPydanticModel):
    """A key's description and digest. The key itself is never stored."""

    info: ApiKeyMetadata
    digest: Digest


class ApiKeyStore:
    """Creates, checks, lists and revokes the gateway's API keys."""

    def __init__(self, connection: NatsConnection) -> None:
        self._connection = connection
        self._records: dict[str, _StoredApiKey | None] = {}
        """The keys by id. A revoked key has the value None."""
        self._version: tuple[str, int] = "", 0
        """When the stream was made, and the last sequence read."""
        self._read_at = -float("inf")
        self._reading: asyncio.Task[None] | None = None

    async def identify(self, key: str) -> ApiKeyMetadata | None:
        """Return None for an unknown or revoked key. A known key may be expired or disabled."""
        if not (match := _KEY.fullmatch(key)):
            return None
        record = await self._record(match[1])
        is_valid = record and hmac.compare_digest(record.digest, digest(key.encode()))
        return record.info if record and is_valid else None

    async def find(self, id: str) -> ApiKeyMetadata | None:
        return record.info if (record := await self._record(id)) else None

    async def list(self, tenant: str) -> list[ApiKeyMetadata]:
        await self._catch_up()
        found = (record.info for record in self._records.values() if record)
        return sorted((key for key in found if key.tenant == tenant), key=lambda k: k.created_at)

    async def create(
        self, tenant: str, wanted: CreateApiKeyRequest, by: str | None = None
    ) -> IssuedKey:
        now = datetime.now(UTC)
        info = ApiKeyMetadata(
            id=new_id(), tenant=tenant, created_at=now, created_by=by, **dict(wanted)
        )
        if info.expired(now):
            raise InvalidInputError("The key would have expired already. Choose a later time.")
        if len(await self.list(tenant)) >= KEYS_PER_TENANT:
            raise InvalidInputError(
                f"A tenant may have {KEYS_PER_TENANT:,} keys. Revoke some first."
            )
        key = f"hr_{info.id}_{secrets.token_hex(32)}"
        record = _StoredApiKey(info=info, digest=digest(key.encode()))
        async with self._connection.jetstream() as jetstream:
            await ensure_bucket(jetstream, BUCKET)
            await key_value(jetstream, BUCKET).put(info.id, record.model_dump_json().encode())
        return IssuedKey(key=key, **dict(info))

    async def revoke(self, tenant: str, id: str) -> None:
        await self._check_exists(tenant, id)
        async with self._connection.jetstream() as jetstream:
            await key_value(jetstream, BUCKET).delete(id)
        self._records[id] = None

    async def enable(self, tenant: str, id: str) -> ApiKeyMetadata:
        """Turn on a key that a restore left off."""
        await self._check_exists(tenant, id)
        return await self._set_enabled(id, True)

    async def disable_all(self) -> Sequence[ApiKeyMetadata]:
        """Disable the keys of every tenant, and return them."""
        await self._catch_up()
        ids = [id for id, record in self._records.items() if record]
        return [await self._set_enabled(id, False) for id in ids]

    async def _check_exists(self, tenant: str, id: str) -> None:
        if id not in {key.id for key in await self.list(tenant)}:
            raise ResourceNotFoundError(
                f"The tenant {tenant} has no key of that id. See `handrail keys list`."
            )

    async def _set_enabled(self, id: str, enabled: bool) -> ApiKeyMetadata:
        """The write names the revision that was read, so that it cannot undo a revocation."""
        async with self._connection.jetstream() as jetstream:
            bucket = key_value(jetstream, BUCKET)
            while True:
                try:
                    entry = await bucket.get(id)
                except NotFoundError:
                    raise ResourceNotFoundError(f"The key {id} was revoked.") from None
                record = _StoredApiKey.model_validate_json(entry.value or b"")
                record.info = record.info.model_copy(update={"enabled": enabled})
                with suppress(KeyWrongLastSequenceError):
                    await bucket.update(id, record.model_dump_json().encode(), entry.revision)
                    break
        await self._catch_up()
        return record.info

    async def _record(self, id: str) -> _StoredApiKey | None:
        await self._catch_up(FRESH_SECONDS if id in self._records else 0)
        return self._records.get(id)

    async def _catch_up(self, seconds: float = 0) -> None:
        """Make the copy in memory at most `seconds` old."""
        wanted = time.monotonic() - seconds
        while self._read_at < wanted:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
                self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._reading)

    async def _read(self) -> None:
        await asyncio.sleep(max(0, self._read_at + SPACING_SECONDS - time.monotonic()))
        began = time.monotonic()
        async with self._connection.jetstream() as jetstream:
            try:
                stream = await _api(jetstream, "INFO")
            except NotFoundError:
                self._records, self._version = {}, ("", 0)
            else:
                if "cluster" in stream and not stream["cluster"].get("leader"):
                    raise ServiceUnavailableError(
                        "The bucket of keys has no leader. Check nats-server."
                    )
                await self._follow(jetstream, stream["created"], stream["state"])
        self._read_at = began

    async def _follow(self, jetstream: JetStreamContext, made: str, state: dict[str, int]) -> None:
        known, seq = self._version
        if known == made and seq < state["last_seq"]:
            changes, seq = await _read_range(jetstream, seq, state["last_seq"])
            self._records |= changes
        # A stream that was recreated or purged has lost records without any deletion marker.
        if known != made or seq > state["last_seq"] or len(self._records) != state["messages"]:
            self._records, seq = await _read_range(jetstream, 0, state["last_seq"])
        self._version = made, seq


async def get_tenant_record(connection: NatsConnection, key: str) -> tuple[bytes, int]:
    """Return one of the tenant's records in the bucket and its revision, which is 0 if missing."""
    async with connection.jetstream() as jetstream:
        with suppress(NotFoundError):
            entry = await key_value(jetstream, BUCKET).get(f"{key}={connection.tenant}")
            return entry.value or b"", entry.revision or 0
    return b"", 0


async def put_tenant_record(
    connection: NatsConnection, key: str, record: bytes, revision: int
) -> bool:
    """Write one of the tenant's records, or return False if it is no longer at `revision`."""
    async with connection.jetstream() as jetstream:
        await ensure_bucket(jetstream, BUCKET)
        with suppress(KeyWrongLastSequenceError):
            bucket = key_value(jetstream, BUCKET)
            await bucket.update(f"{key}={connection.tenant}", record, revision)
            return True
    return False


async def _read_range(
    jetstream: JetStreamContext, seq: int, last: int
) -> tuple[dict[str, _StoredApiKey | None], int]:
    """Read the records after `seq`, but stop at `last`, or a new write would look like a purge."""
    records: dict[str, _StoredApiKey | None] = {}
    while seq < last:
        try:
            answer = await _api(jetstream, "MSG.GET", seq=seq + 1, next_by_subj=f"{_PREFIX}>")
        except NotFoundError:
            return records, seq
        message = answer["message"]
        id, seq = message["subject"].removeprefix(_PREFIX), message["seq"]
        try:
            records[id] = _StoredApiKey.model_validate_json(b64decode(message.get("data", "")))
        except ValidationError:  # This is a deletion marker, saved secrets, or garbage.
            records[id] = None
    return records, seq


async def _api(jetstream: JetStreamContext, call: str, **body: object) -> dict[str, Any]:
    subject, data = f"$JS.API.STREAM.{call}.{KEY_STREAM}", json.dumps(body).encode()
    return await jetstream._api_request(subject, data, REQUEST_SECONDS)
