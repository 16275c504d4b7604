"""Disables everything in a restored bus that grants access or starts work by itself.

A backup cannot know what was revoked after it was made. So keys, automations with their webhook
secrets, and subscriptions all wait until an admin turns them on. No service may be connected.
"""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_bus.admin.stream_snapshots import stream_names
from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.management import subjects_in
from handrail_bus.nats.records import EXPIRING_BUCKET, PERMANENT_BUCKET
from handrail_bus.nats.streams import key_value
from handrail_schemas.api.keys import ApiKeyMetadata
from handrail_schemas.formats.json_values import read_object

SUBSCRIPTION_IS_OFF = "It came from a backup, and is off. Save it again to turn it on."
RUN_WAS_SKIPPED = "It was queued when the backup was made, and may have run since."


@dataclass(frozen=True)
class KeysAndAutomationsDisabledByRestore:
    """The API keys, automations and subscriptions that a restore has disabled."""

    keys: Sequence[ApiKeyMetadata]
    automations: list[tuple[str, str]]
    """The tenant and name of each."""
    subscriptions: list[tuple[str, str]]


@dataclass(frozen=True)
class _RestoredAutomationJsonRecord:
    """One of the automation service's records, as JSON that leaves out default values."""

    bucket: str
    key: str
    fields: dict[str, Any]

    @property
    def owner_and_name(self) -> tuple[str, str]:
        tenant, _, name = self.key.split(".")
        return tenant, name


async def suspend_access(connection: NatsConnection) -> KeysAndAutomationsDisabledByRestore:
    suspended = KeysAndAutomationsDisabledByRestore(
        await ApiKeyStore(connection).disable_all(), [], []
    )
    async for record in _records(connection, PERMANENT_BUCKET, "automation"):
        if (definition := record.fields["definition"]).get("enabled", True):
            await _update(connection, record, definition=definition | {"enabled": False})
            suspended.automations.append(record.owner_and_name)
    async for record in _records(connection, PERMANENT_BUCKET, "subscription"):
        if record.fields.get("enabled", True):
            await _update(connection, record, enabled=False, problem=SUBSCRIPTION_IS_OFF)
            suspended.subscriptions.append(record.owner_and_name)
    async for record in _records(connection, EXPIRING_BUCKET, "run"):
        if record.fields.get("status", "queued") == "queued":
            await _update(connection, record, status="skipped", result=RUN_WAS_SKIPPED, task="")
    async for record in _records(
        connection, EXPIRING_BUCKET, "inbox"
    ):  # These may also have run since.
        async with connection.jetstream() as jetstream:
            await key_value(jetstream, record.bucket).put(record.key, b"")
    return suspended


async def _records(
    connection: NatsConnection, bucket: str, kind: str
) -> AsyncIterator[_RestoredAutomationJsonRecord]:
    """Yield every tenant's records of one kind, except the deleted ones."""
    if f"KV_{bucket}" not in await stream_names(connection):
        return
    prefix = f"$KV.{bucket}."
    for subject in await subjects_in(connection, f"KV_{bucket}", f"{prefix}*.{kind}.*"):
        async with connection.jetstream() as jetstream:
            message = await jetstream.get_last_msg(f"KV_{bucket}", subject)
        fields = None
        with suppress(ValueError):
            fields = read_object(message.data or b"")
        if fields:
            yield _RestoredAutomationJsonRecord(bucket, subject.removeprefix(prefix), fields)


async def _update(
    connection: NatsConnection, record: _RestoredAutomationJsonRecord, **changes: object
) -> None:
    data = json.dumps(record.fields | changes).encode()
    async with connection.jetstream() as jetstream:
        await key_value(jetstream, record.bucket).put(record.key, data)
