"""Stores automations, runs and subscriptions on the bus, with a copy in each replica's memory."""

import asyncio
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Generic, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.records import EXPIRING_BUCKET, PERMANENT_BUCKET, KeyValueRecordStore
from handrail_core import sealing
from handrail_schemas.api import automations as a
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.errors import HandrailError, ResourceNotFoundError
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.limits import QUEUED_RUNS, RECENT_SECONDS

T = TypeVar("T", bound=BaseModel)
OPEN_STATUSES = ("queued", "running", "reporting")


class AutomationRunSettings(BaseModel):
    """The settings that a run copies from its automation, so that later edits do not affect it."""

    conversation: NewConversationSettings
    source: a.Source | None = None
    api_url: str | None = None
    sealed_token: str | None = None


class StoredAutomation(a.GatewayViewOfStoredAutomation):
    """An automation as it is stored, with its encrypted secrets and its schedule's position."""

    sealed: dict[str, str] = Field(default_factory=dict)
    since: AwareDatetime
    """No tick up to this time is due."""
    generation: int = 0
    """How often its `conversation` settings have changed."""

    def run_settings(self) -> AutomationRunSettings:
        webhook = self.definition.webhook
        return AutomationRunSettings(
            conversation=self.definition.conversation,
            source=webhook.source if webhook else None,
            api_url=webhook.api_url if webhook else None,
            sealed_token=self.sealed.get("token"),
        )


class StoredAutomationRun(a.AutomationRun):
    """A run as it is stored, with all that is needed to continue it after a crash."""

    address: str
    generation: int = 0
    """The automation's generation. A conversation serves the runs of one generation only."""
    settings: AutomationRunSettings | None = None
    """None once the run is over, and in a run that release 0.1.0 queued."""
    task: str = ""
    thread: dict[str, str] = Field(default_factory=dict)
    """The thread at the webhook's source that the run came from, and that gets the reply."""
    ended: int = 0
    """The `seq` at which the run's conversation ended."""
    worked: bool = False


class StoredEventWebhookSubscription(a.EventWebhookSubscription):
    """A subscription as it is stored, with its encrypted signing secret."""

    sealed: str
    sending: int = 0
    """The last `seq` of a batch that may have arrived already."""


class CachedKeyValueRecordTable(Generic[T]):
    """An in-memory copy of one kind of record, which is written with compare-and-swap."""

    def __init__(self, records: KeyValueRecordStore, kind: type[T]) -> None:
        self.rows: dict[str, T] = {}
        self._records, self._kind = records, kind
        self._revisions: dict[str, int] = {}
        self._read, self._reading = 0, asyncio.Lock()

    async def refresh(self) -> dict[str, T]:
        async with self._reading:
            async for record in self._records.since(self._read):
                self._read, row = record.revision, None
                with suppress(ValidationError):
                    row = self._kind.model_validate_json(record.data)
                self._hold(record.name, row, record.revision)
        return self.rows

    async def swap(self, name: str, old: T | None, new: T | None) -> bool:
        """Replace `old` with `new`. If the record has changed, refresh and return False."""
        if self.rows.get(name) != old:
            return False
        data = new.model_dump_json(exclude_defaults=True).encode() if new else b""
        if revision := await self._records.put(name, data, self._revisions.get(name, 0)):
            self._hold(name, new, revision)
        elif not (await self._records.get(name)).revision:  # The record has expired.
            self.forget(name)
        else:
            await self.refresh()
        return bool(revision)

    def forget(self, name: str) -> None:
        self.rows.pop(name, None)
        self._revisions.pop(name, None)

    def _hold(self, name: str, row: T | None, revision: int) -> None:
        if revision > self._revisions.get(name, 0):
            self._revisions[name] = revision
            if row is None:
                self.rows.pop(name, None)
            else:
                self.rows[name] = row


class AutomationStore:
    """One tenant's automations, subscriptions, runs and buffered webhooks, and their secrets."""

    def __init__(self, bus: NatsConnection, key: bytes) -> None:
        self.automations = CachedKeyValueRecordTable(
            KeyValueRecordStore(bus, PERMANENT_BUCKET, "automation"), StoredAutomation
        )
        self.subscriptions = CachedKeyValueRecordTable(
            KeyValueRecordStore(bus, PERMANENT_BUCKET, "subscription"),
            StoredEventWebhookSubscription,
        )
        self.runs = CachedKeyValueRecordTable(
            KeyValueRecordStore(bus, EXPIRING_BUCKET, "run"), StoredAutomationRun
        )
        self.inbox = CachedKeyValueRecordTable(
            KeyValueRecordStore(bus, EXPIRING_BUCKET, "inbox"), a.IncomingWebhookRequest
        )
        self.tenant, self._key = bus.tenant, key

    async def automation(self, name: str) -> StoredAutomation:
        if stored := (await self.automations.refresh()).get(name):
            return stored
        raise ResourceNotFoundError(
            f"There is no automation {name}. See `handrail automations list`."
        )

    async def add_run(
        self, stored: StoredAutomation, key: str, cause: str, **more: object
    ) -> StoredAutomationRun:
        """Queue a run for `key`, or return the run that any replica has already made for it."""
        id, rows = stable_id(stored.address, key), await self.runs.refresh()
        fields = {"id": id, "automation": stored.name, "address": stored.address, "cause": cause}
        version = {"generation": stored.generation, "settings": stored.run_settings()}
        run = StoredAutomationRun.model_validate(
            {"at": datetime.now(UTC)} | fields | version | more
        )
        if (
            sum(r.status == "queued" and r.address == stored.address for r in rows.values())
            >= QUEUED_RUNS
        ):
            run = ended(run, "skipped", f"{QUEUED_RUNS:,} runs were waiting already.")
        while id not in rows:
            await self.runs.swap(id, None, run)
        return rows[id]

    async def active_runs(self, stored: StoredAutomation) -> list[StoredAutomationRun]:
        runs = (await self.runs.refresh()).values()
        return [
            run for run in runs if run.address == stored.address and run.status in OPEN_STATUSES
        ]

    def forget_old_runs(self) -> None:
        old = datetime.now(UTC) - timedelta(seconds=RECENT_SECONDS)
        for run in [
            r for r in self.runs.rows.values() if r.at < old and r.status not in OPEN_STATUSES
        ]:
            self.runs.forget(run.id)

    def seal(self, value: str, *where: str) -> str:
        public = sealing.public_key_of(self._key)
        return b64encode(sealing.seal(public, value, self.tenant, *where)).decode()

    def unseal(self, sealed: str, *where: str) -> str:
        if value := sealing.unseal(self._key, b64decode(sealed), self.tenant, *where):
            return value
        raise HandrailError(
            "A secret cannot be opened. Give every replica the same HANDRAIL_AUTOMATION_KEY, "
            "or set the secret again."
        )

    def with_gateway_copy(self, stored: StoredAutomation, gateway_key: str) -> StoredAutomation:
        secret, where = self.secret(stored, "signing_secret"), (self.tenant, stored.address)
        sealed = b64encode(sealing.seal(b64decode(gateway_key), secret, *where)).decode()
        copy = a.SealedSigningSecret(key=gateway_key, sealed=sealed)
        return stored.model_copy(update={"gateway_copy": copy})

    def secret(self, stored: StoredAutomation, name: str) -> str:
        """Return one of the automation's secrets, or an empty string if it is not set."""
        return (
            self.unseal(stored.sealed[name], stored.address, name) if name in stored.sealed else ""
        )


def stable_id(*parts: object) -> str:
    return digest(canonical(parts))[-24:]


def message_key(run: StoredAutomationRun) -> str:
    """Return the idempotency key of the message with which a run starts its conversation."""
    return f"run:{run.id}"


def with_status(
    run: StoredAutomationRun, status: a.RunStatus, **more: object
) -> StoredAutomationRun:
    """Return the run with a new status. An ended run drops its settings, as they hold a token."""
    settings = run.settings if status in OPEN_STATUSES else None
    return run.model_copy(update={"status": status, "settings": settings} | more)


def ended(run: StoredAutomationRun, status: a.RunStatus, result: str) -> StoredAutomationRun:
    return with_status(run, status, result=result[:1000], task="")
