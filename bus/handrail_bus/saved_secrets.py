"""A tenant's secrets that any new conversation may be given. Only the runtimes can open them.

They are one record in the bucket of keys, so they have its permissions and its backups.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from nats.js.errors import KeyWrongLastSequenceError, NotFoundError
from pydantic import TypeAdapter

from handrail_bus.conversations import Conversations
from handrail_bus.keyring import BUCKET
from handrail_bus.records import ensure_bucket
from handrail_bus.streams import key_value
from handrail_schemas.access import SavedSecret
from handrail_schemas.errors import Invalid, NotFound
from handrail_schemas.limits import SECRETS
from handrail_schemas.payloads import Secret
from handrail_schemas.secrets import ANY_CONVERSATION, checked_value


class _Sealed(SavedSecret):
    sealed: str


_RECORD = TypeAdapter(dict[str, _Sealed])


class SavedSecrets:
    def __init__(self, conversations: Conversations) -> None:
        self._conversations, self._log = conversations, conversations.log
        self._key = f"secrets={self._log.tenant}"

    async def list(self) -> Sequence[SavedSecret]:
        held, _ = await self._read()
        return [SavedSecret(**held[name].model_dump(exclude={"sealed"})) for name in sorted(held)]

    async def save(self, name: str, value: str, by: str) -> None:
        from handrail_bus import sealing

        value, where = checked_value(name, value), (self._log.tenant, ANY_CONVERSATION, name)
        sealed = b64encode(sealing.seal(await self._conversations.sealing_key(), value, *where))
        now = datetime.now(UTC)
        await self._set(name, _Sealed(name=name, saved_at=now, saved_by=by, sealed=sealed.decode()))

    async def forget(self, name: str) -> None:
        await self._set(name, None)

    async def for_a_conversation(self, names: Sequence[str]) -> Sequence[Secret]:
        """The events that give it these, as they are now."""
        held = (await self._read())[0] if names else {}
        if missing := [name for name in names if name not in held]:
            raise Invalid(f"saved_secrets: no secret {missing[0]} is saved.")
        put = self._log.blobs.put
        return [Secret(name=name, sealed=await put(b64decode(held[name].sealed))) for name in names]

    async def _read(self) -> tuple[dict[str, _Sealed], int]:
        async with self._log.connection.jetstream() as jetstream:
            with suppress(NotFoundError):
                entry = await key_value(jetstream, BUCKET).get(self._key)
                return _RECORD.validate_json(entry.value or b"{}"), entry.revision or 0
        return {}, 0

    async def _set(self, name: str, secret: _Sealed | None) -> None:
        while True:
            held, revision = await self._read()
            if not (held.pop(name, None) or secret):
                raise NotFound(f"No secret {name} is saved.")
            held |= {name: secret} if secret else {}
            if len(held) > SECRETS:
                raise Invalid(f"A tenant may save {SECRETS} secrets. Delete some first.")
            async with self._log.connection.jetstream() as jetstream:
                await ensure_bucket(jetstream, BUCKET)
                with suppress(KeyWrongLastSequenceError):
                    record = _RECORD.dump_json(held)
                    await key_value(jetstream, BUCKET).update(self._key, record, revision)
                    return
