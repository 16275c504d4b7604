"""The persister: follows the whole log into the database, and answers queries from it.

It keeps its own position, so it needs neither wake-ups nor leases. A query first waits for the
events that were on the log when it came, so that whoever wrote something can find it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from handrail_bus import telemetry
from handrail_bus.attesting import Signer
from handrail_bus.loads import Gauge
from handrail_bus.log import Log
from handrail_bus.logs import logger
from handrail_bus.queries import ANSWER_SECONDS, answering
from handrail_bus.tails import Traced
from handrail_bus.tasks import background, first
from handrail_persister import chaining, reports
from handrail_persister.database import open_database
from handrail_persister.search import search
from handrail_persister.store import Store
from handrail_schemas import subjects
from handrail_schemas.chain import HeadsQuery
from handrail_schemas.errors import HandrailError, Unavailable, one_line
from handrail_schemas.transient import (
    CostQuery,
    ListQuery,
    ReceiptQuery,
    SearchQuery,
)
from handrail_schemas.values import new_id

BATCH = 1000
GATHER_SECONDS = 0.25
FLUSH_SECONDS = 2
SERVICE = {"handrail.service": "persister"}

Report = Callable[[Engine, str, Any], BaseModel]
QUERIES: dict[str, tuple[type[BaseModel], Report]] = {
    "list": (ListQuery, reports.list_conversations),
    "cost": (CostQuery, reports.report_cost),
    "search": (SearchQuery, search),
    "receipt": (ReceiptQuery, reports.receipt),
}


@asynccontextmanager
async def serve(log: Log, database: str | Path, key: bytes) -> AsyncIterator[None]:
    engine = await asyncio.to_thread(open_database, database)
    persister, connection = Persister(log, engine, signer := Signer(key)), log.connection
    queries = QUERIES | {"heads": (HeadsQuery, partial(chaining.attest, signer.public))}
    try:
        async with (
            background(persister.run()),
            background(persister.gauge.report()),
            AsyncExitStack() as exits,
            answering(connection, subjects.presence(log.tenant, subjects.SHARED_POOL, "persister")),
        ):
            for name, (asked, report) in queries.items():
                answer = partial(persister.answer, asked, report)
                subject = subjects.query(log.tenant, name)
                await exits.enter_async_context(answering(connection, subject, answer))
            yield
            with suppress(Unavailable):
                await persister.catch_up(FLUSH_SECONDS)
    finally:
        engine.dispose()


async def rebuild(log: Log, database: str | Path, key: bytes) -> int:
    """Safe while persisters run: each notices, and joins in. Gives the sequence reached."""
    engine = await asyncio.to_thread(open_database, database)
    store, seq = Store(engine, log.tenant, Signer(key)), 0
    try:
        await asyncio.to_thread(store.clear)
        async with aclosing(log.read(None)) as events:
            while batch := [e for _ in range(BATCH) if (e := await anext(events, None))]:
                await asyncio.to_thread(store.add, batch, seq)
                seq = batch[-1].seq
        return seq
    except DBAPIError as error:
        raise HandrailError(
            f"The database failed: {one_line(str(error.orig))} Run this again."
        ) from None
    finally:
        engine.dispose()


class Persister:
    def __init__(self, log: Log, engine: Engine, signer: Signer) -> None:
        self._log = log
        self._engine = engine
        self._store = Store(engine, log.tenant, signer)
        self.gauge = Gauge(log.connection, "persister", new_id(), subjects.SHARED_POOL)
        self._stored = 0
        self._trouble: str | None = None
        self._progress = asyncio.Condition()
        self._wanted = asyncio.Event()
        self._emptied = asyncio.Event()
        self._waiters = 0

    async def run(self) -> None:
        while True:
            try:
                self._emptied.clear()
                await self._advance(after := await self._start())
                queue: asyncio.Queue[Traced] = asyncio.Queue(BATCH)
                await first(
                    self._follow(queue, after), self._write(queue, after), self._emptied.wait()
                )
            except Exception as error:
                self._trouble = str(getattr(error, "orig", None) or error)
                logger.warning("the persister is held up", error=self._trouble)
                await asyncio.sleep(1)

    async def answer(self, asked: type[BaseModel], report: Report, data: bytes) -> BaseModel:
        query = asked.model_validate_json(data)
        await self.catch_up()
        return await asyncio.to_thread(report, self._engine, self._log.tenant, query)

    async def catch_up(self, seconds: float = ANSWER_SECONDS / 2) -> None:
        self._waiters += 1
        self._wanted.set()
        try:
            async with asyncio.timeout(seconds):
                newest = await self._log.last_seq()
                while True:
                    async with self._progress:
                        await self._progress.wait_for(lambda: self._stored >= newest)
                    if (await asyncio.to_thread(self._store.position))[0] >= newest:
                        return
                    self._stored = 0
                    self._emptied.set()
        except DBAPIError:
            raise Unavailable(
                "The persister cannot reach its database. Try again shortly."
            ) from None
        except TimeoutError:
            why = self._trouble or "it is still reading the log"
            raise Unavailable(f"The persister is behind: {why}. Try again shortly.") from None
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._wanted.clear()

    async def _start(self) -> int:
        """Where to go on from: the saved position, unless that is from some other stream."""
        seq, stored_at = await asyncio.to_thread(self._store.position)
        if not seq:
            return 0
        async with aclosing(self._log.read(None, after=seq - 1)) as events:
            found = await anext(events, None)
        if found and (found.seq > seq or found.timestamp.isoformat() == stored_at):
            return seq
        logger.warning("the database is from another stream, and will be rebuilt")
        await asyncio.to_thread(self._store.clear)
        return 0

    async def _follow(self, queue: asyncio.Queue[Traced], after: int) -> None:
        async with aclosing(self._log.follow_traced(None, after)) as entries:
            async for entry in entries:
                await queue.put(entry)

    async def _write(self, queue: asyncio.Queue[Traced], after: int) -> None:
        while True:
            batch = [await queue.get()]
            if queue.qsize() < BATCH // 2:
                with suppress(TimeoutError):
                    async with asyncio.timeout(GATHER_SECONDS):
                        await self._wanted.wait()
            batch += [queue.get_nowait() for _ in range(queue.qsize())]
            events = [event for event, _ in batch]
            for head in await asyncio.to_thread(self._store.add, events, after):
                subject = subjects.heads(head.tenant, head.conversation)
                await self._log.connection.publish(subject, head.model_dump_json().encode())
            for trace in {trace for _, trace in batch if trace}:
                with telemetry.span("stored", trace, SERVICE):
                    pass  # marks the moment: the write itself was shared with other traces
            self.gauge.took_up(events[0])
            await self._advance(after := events[-1].seq)

    async def _advance(self, seq: int) -> None:
        async with self._progress:
            self._stored, self._trouble = seq, None
            self._progress.notify_all()
