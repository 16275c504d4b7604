"""Stores the secrets that a tenant can give to new conversations. Only runtimes can decrypt them.

The secrets are one record in the bucket of API keys, so they share its permissions and backups. A
second record has the values that were replaced or deleted, as files may still contain them.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from pydantic import TypeAdapter

from handrail_bus.admin.api_keys import get_tenant_record, put_tenant_record
from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.client import NatsPermissionDeniedError
from handrail_common.logger import logger
from handrail_core.conversations import ConversationStore
from handrail_schemas.api.keys import SavedSecretMetadata
from handrail_schemas.errors import (
    ForbiddenError,
    InvalidInputError,
    ResourceNotFoundError,
    ServiceUnavailableError,
)
from handrail_schemas.events.payloads import SecretUpdatePayload
from handrail_schemas.limits import RETIRED_SECRETS_BYTES, SECRETS
from handrail_schemas.policy.secrets import ANY_CONVERSATION, checked_value


class _SealedSecret(SavedSecretMetadata):
    """A saved secret with its encrypted value in base64."""

    sealed: str


_RECORD = TypeAdapter(dict[str, _SealedSecret])
_RETIRED = TypeAdapter(list[_SealedSecret])
_SAVED_KEY, _RETIRED_KEY = "secrets", "retired-secrets"
_MAY_NOT_READ = (
    "The runtime's NATS user may not read the saved secrets, so they cannot be masked. "
    "Give nats-server the current infra/nats/authorization.conf, and resume."
)


class SavedSecretStore:
    """Saves, lists and deletes a tenant's secrets."""

    def __init__(self, conversations: ConversationStore) -> None:
        self._conversations, self._log = conversations, conversations.log

    async def list(self) -> Sequence[SavedSecretMetadata]:
        held, _ = await _read_saved(self._log)
        return [
            SavedSecretMetadata(**held[name].model_dump(exclude={"sealed"}))
            for name in sorted(held)
        ]

    async def save(self, name: str, value: str, by: str) -> None:
        from handrail_core import sealing

        value, where = checked_value(name, value), (self._log.tenant, ANY_CONVERSATION, name)
        sealed = b64encode(sealing.seal(await self._conversations.sealing_key(), value, *where))
        now = datetime.now(UTC)
        await self._set(
            name, _SealedSecret(name=name, saved_at=now, saved_by=by, sealed=sealed.decode())
        )

    async def forget(self, name: str) -> None:
        await self._set(name, None)

    async def for_a_conversation(self, names: Sequence[str]) -> Sequence[SecretUpdatePayload]:
        """Return the events that give a conversation the current values of the named secrets."""
        held = (await _read_saved(self._log))[0] if names else {}
        if missing := [name for name in names if name not in held]:
            raise InvalidInputError(f"saved_secrets: no secret {missing[0]} is saved.")
        put = self._log.blobs.put
        return [
            SecretUpdatePayload(name=name, sealed=await put(b64decode(held[name].sealed)))
            for name in names
        ]

    async def _set(self, name: str, secret: _SealedSecret | None) -> None:
        while True:
            held, revision = await _read_saved(self._log)
            if not ((old := held.pop(name, None)) or secret):
                raise ResourceNotFoundError(f"No secret {name} is saved.")
            if secret:
                held[name] = secret
            if len(held) > SECRETS:
                raise InvalidInputError(f"A tenant may save {SECRETS} secrets. Delete some first.")
            if old:  # This comes first, so that the old value is always in one of the two records.
                await self._retire(old)
            record = _RECORD.dump_json(held)
            if await put_tenant_record(self._log.connection, _SAVED_KEY, record, revision):
                return

    async def _retire(self, secret: _SealedSecret) -> None:
        while True:
            retired, revision = await _read_retired(self._log)
            if secret in retired:
                return
            retired.append(secret)
            while len(record := _RETIRED.dump_json(retired)) > RETIRED_SECRETS_BYTES:
                del retired[0]
            if await put_tenant_record(self._log.connection, _RETIRED_KEY, record, revision):
                return


class SavedSecretValues:
    """The decrypted values of every secret that the tenant has saved, for a runtime to mask."""

    def __init__(self, log: EventLog, key: Callable[[], bytes]) -> None:
        self.values: tuple[tuple[str, str], ...] = ()
        """Names and values, as of the last refresh."""
        self.stored: tuple[tuple[str, str], ...] = ()
        """Those of `values` that the bus still has, which are the same for every runtime."""
        self._log, self._key = log, key
        self._record: tuple[bytes, int] = b"", 0
        self._opened: dict[str, tuple[str, str | None]] = {}

    async def refresh(self) -> None:
        """Reload the values, with one request if nothing changed. No value is ever forgotten."""
        from handrail_core import sealing

        try:
            record = await get_tenant_record(self._log.connection, _SAVED_KEY)
        except ServiceUnavailableError as error:
            if isinstance(error.__cause__, NatsPermissionDeniedError):
                raise ForbiddenError(_MAY_NOT_READ) from None
            raise
        if record == self._record:
            return
        retired, _ = await _read_retired(self._log)
        stored = [*_RECORD.validate_json(record[0] or b"{}").values(), *retired]
        for secret in stored:
            if secret.sealed not in self._opened:
                where = self._log.tenant, ANY_CONVERSATION, secret.name
                value = sealing.unseal(self._key(), b64decode(secret.sealed), *where)
                self._opened[secret.sealed] = secret.name, value
                if value is None:  # It was sealed to a lost key, or to another runtime's.
                    logger.warning("cannot open a saved secret to mask it", name=secret.name)
        self.values = tuple((name, value) for name, value in self._opened.values() if value)
        opened = (self._opened[secret.sealed] for secret in stored)
        self.stored = tuple((name, value) for name, value in opened if value)
        self._record = record


async def saved_revision(log: EventLog) -> int:
    """Return a number that changes when a secret is saved or deleted, and is 0 before the first."""
    return (await get_tenant_record(log.connection, _SAVED_KEY))[1]


async def _read_saved(log: EventLog) -> tuple[dict[str, _SealedSecret], int]:
    data, revision = await get_tenant_record(log.connection, _SAVED_KEY)
    return _RECORD.validate_json(data or b"{}"), revision


async def _read_retired(log: EventLog) -> tuple[list[_SealedSecret], int]:
    data, revision = await get_tenant_record(log.connection, _RETIRED_KEY)
    return _RETIRED.validate_json(data or b"[]"), revision
