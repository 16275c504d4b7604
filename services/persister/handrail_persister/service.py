"""The persister: follows the whole log into the database, and answers queries from it.

The persister keeps its own position, so it needs neither wake-ups nor leases. A query first waits
for the events that were on the log when it arrived, so that a writer can find what it wrote.

Whenever it starts to follow, it first checks that the log still has the events that it has read.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from handrail_bus.log import positions
from handrail_bus.log.event_log import EventLog
from handrail_bus.log.positions import LogPosition
from handrail_bus.log.shared_tails import TracedEvent
from handrail_bus.nats.queries import ANSWER_SECONDS, answering
from handrail_bus.worker.load_reports import LoadReporter
from handrail_common import telemetry
from handrail_common.logger import logger
from handrail_common.tasks import background, first_completed, wait_for_event
from handrail_core.attestation import HashChainSigner
from handrail_persister import reports, signed_heads
from handrail_persister.database import explain_failure
from handrail_persister.losses import LogDataLossDetector
from handrail_persister.repair import SelfRepairingDatabase, damage_in
from handrail_persister.search import search
from handrail_persister.store import DatabaseEmptiedError, SqlEventWriter
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, one_line
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.hash_chain import HashChainHeadsQuery
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.queries import (
    ConversationListQuery,
    CostQuery,
    EventTextSearchQuery,
    EventWasAcceptedQuery,
)

BATCH = 1000
GATHER_SECONDS = 0.25
FLUSH_SECONDS = 2
RETRY_SECONDS = 1
WATCH_SECONDS = 2
POSITION_RETRY_SECONDS = 10
SERVICE = {"handrail.service": "persister"}

Report = Callable[[Engine, str, Any], BaseModel]
QUERIES: dict[str, tuple[type[BaseModel], Report]] = {
    "list": (ConversationListQuery, reports.list_conversations),
    "cost": (CostQuery, reports.report_cost),
    "search": (EventTextSearchQuery, search),
    "receipt": (EventWasAcceptedQuery, reports.receipt),
}


@asynccontextmanager
async def serve(log: EventLog, where: str | Path, key: bytes) -> AsyncIterator[None]:
    """Run the persister. The block begins once the check for lost events has ended or failed."""
    database = await asyncio.to_thread(SelfRepairingDatabase, where)
    persister, connection = (
        EventPersister(log, database, signer := HashChainSigner(key)),
        log.connection,
    )
    queries = QUERIES | {
        "heads": (HashChainHeadsQuery, partial(signed_heads.attest, signer.public))
    }
    try:
        async with (
            background(persister.run()),
            background(persister.load_reporter.report()),
            AsyncExitStack() as exits,
            answering(connection, subjects.presence(log.tenant, subjects.SHARED_POOL, "persister")),
        ):
            for name, (query_type, report) in queries.items():
                answer = partial(persister.answer, query_type, report)
                subject = subjects.query(log.tenant, name)
                await exits.enter_async_context(answering(connection, subject, answer))
            await persister.has_checked_the_log.wait()
            yield
            with suppress(ServiceUnavailableError):
                await persister.catch_up(FLUSH_SECONDS)
    finally:
        database.close()


async def rebuild(log: EventLog, where: str | Path, key: bytes) -> int:
    """Rebuild the database and return the sequence reached. Running persisters notice, and help."""
    database = await asyncio.to_thread(SelfRepairingDatabase, where)
    try:
        try:
            await asyncio.to_thread(database.raise_if_damaged)
            return await _refill(log, database.engine, HashChainSigner(key))
        except Exception as error:
            if (cause := damage_in(error)) is None:
                raise
        await asyncio.to_thread(database.repair, cause)
        return await _refill(log, database.engine, HashChainSigner(key))
    except DBAPIError as error:
        raise HandrailError(explain_failure(error)) from None
    finally:
        database.close()


async def _refill(log: EventLog, engine: Engine, signer: HashChainSigner) -> int:
    store = SqlEventWriter(engine, log.tenant, signer)
    await _check_the_log(log, engine, store, thorough=True)
    await asyncio.to_thread(signed_heads.sign_with_new_key, engine, log.tenant, signer)
    await asyncio.to_thread(store.clear)
    while True:
        with suppress(DatabaseEmptiedError):  # A running persister has emptied the tables too.
            seq = 0
            async with aclosing(log.read(None)) as events:
                while batch := [e for _ in range(BATCH) if (e := await anext(events, None))]:
                    await asyncio.to_thread(store.add, batch, seq)
                    seq = batch[-1].seq
            return seq


async def _check_the_log(
    log: EventLog, engine: Engine, store: SqlEventWriter, thorough: bool = False
) -> None:
    """Record any events that the log has lost, and then let the workers go on."""
    connection = log.connection
    in_database = await asyncio.to_thread(store.position)
    on_bus = await positions.saved_position(connection)
    lost = [
        position
        for position in (in_database, on_bus)
        if position and await positions.is_lost(connection, position)
    ]
    # A database without a position may still have heads, as after a repair.
    if lost or thorough or in_database is None:
        await LogDataLossDetector(log, engine).run(lost, thorough)
    if in_database in lost:
        await asyncio.to_thread(store.clear)
    if on_bus in lost:
        await positions.save_position(connection, None)


class EventPersister:
    """Follows the log into the database, repairs the database when needed, and answers queries."""

    def __init__(
        self, log: EventLog, database: SelfRepairingDatabase, signer: HashChainSigner
    ) -> None:
        self._log, self._database, self._signer = log, database, signer
        self.load_reporter = LoadReporter(
            log.connection, "persister", new_id(), subjects.SHARED_POOL
        )
        self.has_checked_the_log = asyncio.Event()
        self._stored = -1
        """The last sequence in the database, or -1 while that is not known."""
        self._attempts = self._failed_attempt = 0
        self._last_error = ""
        self._damage: tuple[Engine, str] | None = None
        """An engine whose database has to be repaired, and why."""
        self._repaired_at = -math.inf
        self._position_on_bus = 0
        self._save_position_after = 0.0
        self._progress = asyncio.Condition()
        self._wanted = asyncio.Event()
        self._restart = asyncio.Event()
        self._waiters = 0

    async def run(self) -> None:
        while True:
            self._attempts += 1
            self._restart.clear()
            try:
                await self._attempt()
            except Exception as error:
                await self._fail(error)

    async def answer(self, query_type: type[BaseModel], report: Report, data: bytes) -> BaseModel:
        query = query_type.model_validate_json(data)
        await self.catch_up()
        engine = self._database.engine
        try:
            return await asyncio.to_thread(report, engine, self._log.tenant, query)
        except Exception as error:
            self._repair_or_raise(engine, error)
        await self.catch_up()
        return await asyncio.to_thread(report, self._database.engine, self._log.tenant, query)

    async def catch_up(self, seconds: float = ANSWER_SECONDS / 2) -> None:
        self._waiters += 1
        self._wanted.set()
        try:
            async with asyncio.timeout(seconds):
                newest = await self._log.last_seq()
                await self._wait_until_stored(newest)
                while not await self._database_has(newest):
                    await self._wait_until_stored(newest)
        except TimeoutError:
            raise ServiceUnavailableError(
                "The persister is still reading the log. Try again shortly."
            ) from None
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._wanted.clear()

    async def _wait_until_stored(self, seq: int) -> None:
        """Wait until `seq` is stored. Raise as soon as an attempt that began later fails."""
        attempt = self._attempts
        async with self._progress:
            await self._progress.wait_for(
                lambda: self._stored >= seq or self._failed_attempt > attempt
            )
        if self._stored < seq:
            raise ServiceUnavailableError(self._last_error)

    async def _database_has(self, seq: int) -> bool:
        """Return whether `seq` is stored. If not, restart from the database's own position."""
        engine = self._database.engine
        try:
            self._database.raise_if_replaced()
            position = await asyncio.to_thread(self._store().position)
        except Exception as error:
            self._repair_or_raise(engine, error)
            return False
        if (position.seq if position else 0) < seq:
            self._start_again()
            return False
        return True

    def _repair_or_raise(self, engine: Engine, error: Exception) -> None:
        if engine is not self._database.engine:
            return  # The engine has been replaced meanwhile.
        if cause := damage_in(error):
            self._damage = engine, cause
            self._start_again()
        elif isinstance(error, DBAPIError):
            raise ServiceUnavailableError(explain_failure(error)) from None
        else:
            raise error

    def _start_again(self) -> None:
        self._stored = -1
        self._restart.set()

    def _store(self) -> SqlEventWriter:
        return SqlEventWriter(self._database.engine, self._log.tenant, self._signer)

    async def _attempt(self) -> None:
        self._stored = -1
        if self._damage and self._damage[0] is self._database.engine:
            try:
                await asyncio.to_thread(self._database.repair, self._damage[1])
            finally:
                self._repaired_at = time.monotonic()
        self._damage = None
        self._database.raise_if_replaced()
        store = self._store()
        await _check_the_log(self._log, self._database.engine, store)
        self.has_checked_the_log.set()
        on_bus = await positions.saved_position(self._log.connection)
        self._position_on_bus = on_bus.seq if on_bus else 0
        if position := await asyncio.to_thread(store.position):
            await self._save_position(position)
        await self._advance(after := position.seq if position else 0)
        queue: asyncio.Queue[TracedEvent] = asyncio.Queue(BATCH)
        await first_completed(
            self._follow(queue, after),
            self._write(store, queue, after),
            self._watch_the_file(),
            self._restart.wait(),
        )

    async def _fail(self, error: Exception) -> None:
        self._stored = -1
        if isinstance(error, DatabaseEmptiedError):
            return
        if cause := damage_in(error):
            self._damage = self._database.engine, cause
            if time.monotonic() > self._repaired_at + RETRY_SECONDS:
                return  # Only damage that comes straight back is worth a delay and an error.
        if isinstance(error, DBAPIError):
            self._last_error = explain_failure(error)
        else:
            self._last_error = f"The persister is held up: {one_line(str(error) or repr(error))}"
        logger.warning("the persister is held up", error=self._last_error)
        self.has_checked_the_log.set()
        async with self._progress:
            self._failed_attempt = self._attempts
            self._progress.notify_all()
        await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, queue: asyncio.Queue[TracedEvent], after: int) -> None:
        async with aclosing(self._log.follow_traced(None, after)) as entries:
            async for entry in entries:
                await queue.put(entry)

    async def _watch_the_file(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            self._database.raise_if_replaced()

    async def _write(
        self, store: SqlEventWriter, queue: asyncio.Queue[TracedEvent], after: int
    ) -> None:
        while True:
            batch = [await queue.get()]
            if queue.qsize() < BATCH // 2:
                await wait_for_event(self._wanted, GATHER_SECONDS)
            batch += [queue.get_nowait() for _ in range(queue.qsize())]
            await self._write_batch(store, [event for event, _ in batch], after)
            for trace in {trace for _, trace in batch if trace}:
                with telemetry.span("stored", trace, SERVICE):
                    pass  # The span only marks the moment, as other traces shared the write.
            self.load_reporter.record_lag(batch[0][0])
            await self._advance(after := batch[-1][0].seq)

    async def _write_batch(self, store: SqlEventWriter, events: list[Event], after: int) -> None:
        # The position goes to the bus first, so that workers notice the loss of any signed event.
        await self._save_position(LogPosition.of(events[-1]))
        for head in await asyncio.to_thread(store.add, events, after):
            subject = subjects.heads(head.tenant, head.conversation)
            await self._log.connection.publish(subject, head.model_dump_json().encode())

    async def _save_position(self, position: LogPosition) -> None:
        """Save the position if possible. A bus that takes no writes must not stop the queries."""
        if position.seq <= self._position_on_bus or time.monotonic() < self._save_position_after:
            return
        try:
            await positions.save_position(self._log.connection, position)
            self._position_on_bus = position.seq
        except ServiceUnavailableError as error:
            logger.warning("could not save the persister's position on the bus", error=str(error))
            self._save_position_after = time.monotonic() + POSITION_RETRY_SECONDS

    async def _advance(self, seq: int) -> None:
        async with self._progress:
            if not self._restart.is_set():
                self._stored = seq
            self._progress.notify_all()
