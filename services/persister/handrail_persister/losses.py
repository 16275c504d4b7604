"""Finds the events that were signed and that the log no longer holds, and records their loss.

1. A conversation that lost events gets a `persister.lost` event, which stops it.
2. No head is discarded. The heads from the first lost event on are marked as retired, and the
   conversation's chain goes on from the last head before them.
3. The database's copies of the lost events move to the table `lost_events`.
4. A conversation that lost all of its events keeps its heads as they are, and gets no event: the
   persister may only have been pointed at another bus.

Any step can be repeated, so a persister may die at any point, and several may do this at once.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass

from pydantic import ValidationError
from sqlalchemy import Engine, exists, func, select

from handrail_bus.log.event_log import EventLog
from handrail_bus.log.positions import LogPosition
from handrail_bus.nats.management import api
from handrail_bus.worker.wakeups import recreate_consumers
from handrail_common.logger import logger
from handrail_persister import signed_heads
from handrail_persister.database import insert_missing
from handrail_persister.store import clear_projections
from handrail_persister.tables import conversations, events, heads, lost_events
from handrail_schemas import subjects
from handrail_schemas.events import hash_chain, payloads as p
from handrail_schemas.events.envelope import SCHEMA_VERSION, Event, PublishedEventBody, content
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.limits import DELEGATION_DEPTH, LOST_CALLS, SKIPPED_SEQUENCES
from handrail_schemas.tools.headlines import headline


@dataclass(frozen=True)
class _ConversationEventsLostFromLog:
    """The events that the log has lost of one conversation."""

    conversation: str
    entries: list[hash_chain.Entry]
    """The lost events in order. One that was never signed has no digest."""
    log_has_the_rest: bool

    @property
    def seqs(self) -> list[int]:
        return [seq for seq, _ in self.entries]


class LogDataLossDetector:
    """Compares the log with the signed heads, and records the events that the log has lost."""

    def __init__(self, log: EventLog, engine: Engine) -> None:
        self._log, self._engine, self._tenant = log, engine, log.tenant

    async def run(self, lost_positions: Sequence[LogPosition] = (), thorough: bool = False) -> None:
        """Run the check. A recorded loss empties the projections, which the caller must refill.

        Unless `thorough` is set, only the end of the log is checked.
        """
        losses = await self._find(lost_positions, thorough)
        for loss in losses.values():
            logger.warning(
                "the log has lost events of a conversation; see `handrail verify`",
                conversation=loss.conversation,
                lost=len(loss.seqs),
                lost_all=not loss.log_has_the_rest,
            )
        seqs = [each.seq for each in lost_positions] + [x.seqs[-1] for x in losses.values()]
        if seqs:
            await self._skip_sequences(max(seqs))
        recorded = []
        for loss in losses.values():
            stored = await asyncio.to_thread(self._stored_events, loss.conversation)
            seqs_lost = set(loss.seqs)
            copies = [event for event in stored if event.seq in seqs_lost]
            record = _describe(loss.seqs, copies, stored)
            await self._stop_waiting_ancestors(loss, record, losses)
            if loss.log_has_the_rest:
                await self._append(loss.conversation, loss, record)
                recorded.append((loss, copies))
        if recorded:
            await asyncio.to_thread(self._keep_evidence, recorded)

    async def _find(
        self, lost_positions: Sequence[LogPosition], thorough: bool
    ) -> dict[str, _ConversationEventsLostFromLog]:
        losses: dict[str, _ConversationEventsLostFromLog] = {}
        for candidates in await asyncio.to_thread(self._newest_first):
            for conversation, deletion in candidates:
                loss, state = await self._compare(conversation, deletion)
                if loss:
                    losses[conversation] = loss
                elif not thorough and (deletion or not state.deleted):
                    break  # The log is whole up to this conversation's last event.
        # The position on the bus can be ahead of the heads, or outlive a database.
        for position in lost_positions:
            if position.conversation not in losses and subjects.is_name(position.conversation):
                loss, _ = await self._compare(position.conversation, position.seq)
                if loss:
                    losses[position.conversation] = loss
        return losses

    def _newest_first(self) -> list[list[tuple[str, int]]]:
        """List the signed conversations, and then the deleted ones with their deletion's `seq`."""
        signed = (
            select(heads.c.conversation)
            .where(heads.c.tenant == self._tenant, heads.c.retired == 0)
            .group_by(heads.c.conversation)
            .order_by(func.max(heads.c.seq).desc())
        )
        is_signed = exists().where(
            heads.c.tenant == self._tenant, heads.c.conversation == events.c.conversation
        )
        is_listed = exists().where(
            conversations.c.tenant == self._tenant, conversations.c.id == events.c.conversation
        )
        deleted = (
            select(events.c.conversation, events.c.seq)
            .where(events.c.tenant == self._tenant, events.c.kind == "delete")
            .where(~is_signed, ~is_listed)
            .order_by(events.c.seq.desc())
        )
        with self._engine.begin() as connection:
            return [
                [(id, 0) for id in connection.scalars(signed)],
                [(id, seq) for id, seq in connection.execute(deleted)],
            ]

    async def _compare(
        self, conversation: str, unsigned: int
    ) -> tuple[_ConversationEventsLostFromLog | None, ConversationState]:
        """`unsigned` is the sequence of an event that is lost unless the log shows a deletion."""
        signed = await asyncio.to_thread(
            signed_heads.signed_entries, self._engine, self._tenant, conversation
        )
        state = ConversationState(conversation)
        async with aclosing(self._log.read(conversation)) as remaining:
            async for event in remaining:
                fold(state, event)
                signed.discard(hash_chain.entry(event))
                if (
                    isinstance(record := content(event), p.EventLogDataLossPayload)
                    and record.last >= unsigned
                ):
                    unsigned = 0  # Another persister has recorded the loss.
        entries = sorted(signed) or ([(unsigned, "")] if unsigned else [])
        if state.deleted or not entries:
            return None, state
        return _ConversationEventsLostFromLog(
            conversation, entries, log_has_the_rest=state.seq > 0
        ), state

    async def _skip_sequences(self, highest: int) -> None:
        """Fill the lost sequences. A reader would skip a new event that reused one of them."""
        connection = self._log.connection
        last = (await api(connection, f"STREAM.INFO.{subjects.STREAM}"))["state"]["last_seq"]
        if last < highest <= last + SKIPPED_SEQUENCES:
            async with connection.jetstream() as jetstream:
                while last < highest:
                    last = (await jetstream.publish(subjects.filler(self._tenant), b"")).seq
            await recreate_consumers(connection)

    async def _stop_waiting_ancestors(
        self,
        loss: _ConversationEventsLostFromLog,
        record: p.EventLogDataLossPayload,
        losses: dict[str, _ConversationEventsLostFromLog],
    ) -> None:
        """Stop the waiting parents, which would otherwise start the sub-agent's task again."""
        record, id = record.model_copy(update={"sub_agent": loss.conversation}), loss.conversation
        for _ in range(DELEGATION_DEPTH):
            parent = await asyncio.to_thread(self._parent_of, id)
            if parent is None or parent in losses:
                return
            if (await self._compare(parent, 0))[1].delegating:
                await self._append(parent, loss, record)
            id = parent

    def _parent_of(self, conversation: str) -> str | None:
        row = conversations.c.tenant == self._tenant, conversations.c.id == conversation
        with self._engine.begin() as connection:
            parent: str | None = connection.scalar(select(conversations.c.parent).where(*row))
        return parent

    async def _append(
        self,
        conversation: str,
        loss: _ConversationEventsLostFromLog,
        record: p.EventLogDataLossPayload,
    ) -> None:
        key = f"lost:{digest(canonical(loss.entries))}"
        body = PublishedEventBody(
            schema_version=SCHEMA_VERSION, idempotency_key=key, payload=record.model_dump()
        )
        await self._log.append(conversation, "persister", "lost", body)

    def _stored_events(self, conversation: str) -> list[Event]:
        rows = select(events.c.event).where(
            events.c.tenant == self._tenant, events.c.conversation == conversation
        )
        found = []
        with self._engine.begin() as connection:
            for text in connection.scalars(rows.order_by(events.c.seq)):
                with suppress(ValidationError):
                    found.append(Event.model_validate_json(text))
        return found

    def _keep_evidence(
        self, losses: list[tuple[_ConversationEventsLostFromLog, list[Event]]]
    ) -> None:
        with self._engine.execution_options(writes=True).begin() as connection:
            for loss, lost in losses:
                key = {"tenant": self._tenant, "conversation": loss.conversation}
                rows = [
                    key
                    | {"digest": hash_chain.entry(e)[1], "seq": e.seq, "event": e.model_dump_json()}
                    for e in lost
                ]
                insert_missing(connection, lost_events, rows)
                signed_heads.retire(connection, self._tenant, loss.conversation, loss.seqs[0])
            # Clearing in the same transaction ensures that the remaining events are signed again.
            clear_projections(connection, self._tenant)


def _describe(seqs: list[int], lost: list[Event], stored: list[Event]) -> p.EventLogDataLossPayload:
    calls: dict[str, p.ModelReplyToolCallRecord] = {}
    for event in stored:
        match content(event):
            case p.AgentToolCallsPayload() as reply:
                calls |= {call.action_id: call for call in reply.calls}
            case p.SystemActionDuePayload(call=call):
                calls[call.action_id] = call
            case p.UserToolCallPayload(action_id=id, tool=tool, arguments=arguments):
                calls[id] = p.ModelReplyToolCallRecord(action_id=id, tool=tool, arguments=arguments)
    first, count, started, was_deleted = seqs[0], len(seqs), list[str](), False
    for event in lost:
        match None if event.void else content(event):
            case p.ActionStartedPayload(action_id=id) if id in calls:
                started.append(headline(calls[id]))
            case (
                p.EventLogDataLossPayload() as earlier
            ):  # The record of an earlier loss was lost too.
                first, count = min(first, earlier.first), count + earlier.count
                started += earlier.started
            case p.ConversationDeletedPayload():
                was_deleted = True
    return p.EventLogDataLossPayload(
        first=first, last=seqs[-1], count=count, started=started[:LOST_CALLS], deleted=was_deleted
    )
