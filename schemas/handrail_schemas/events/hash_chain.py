"""The hash chain over each conversation's events, and its signed heads. This is a stored format.

    digest  = sha256(the event as canonical JSON, without `void` and without defaults)
    link[n] = sha256(link[n - 1] + digest[n]), over their text, and from the empty string

A head lists the digests since the previous head, so a check can name the event that differs. A head
also holds the link before those digests, so it covers the whole past even if earlier heads were
missed.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import Digest, EventLogDataLossPayload, Name
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.limits import PAGE_SIZE
from handrail_schemas.published_names import published_as

Entry = tuple[int, str]
"""An event's `seq` and digest."""
Where = Literal["stream", "database", "export"]
PublicKey = Annotated[str, Field(pattern="^[A-Za-z0-9+/]{43}=$")]


class _HashChainModel(LazyPydanticModel):
    model_config = ConfigDict(frozen=True)


@published_as("Head")
class SignedHashChainHead(_HashChainModel):
    """The persister's signed statement of a conversation's log, up to the last of `events`."""

    format: Literal[1] = 1
    tenant: Name
    conversation: Name
    after: int
    """The `seq` of the conversation's event before these, or 0."""
    before: Digest | Literal[""]
    """The link of that event."""
    events: Annotated[list[tuple[int, Digest]], Field(min_length=1, max_length=PAGE_SIZE)]
    link: Digest
    key: PublicKey
    """The Ed25519 public key, in base64."""
    signature: Annotated[str, Field(max_length=88)] = ""

    @property
    def seq(self) -> int:
        return self.events[-1][0]

    @property
    def signed(self) -> bytes:
        return b"handrail head\n" + canonical(self.model_dump(exclude={"signature"}))


@published_as("Fault")
class EventLogHashChainMismatch(_HashChainModel):
    """A difference between a copy of the log and its signed heads."""

    conversation: str
    where: Where
    seq: int
    what: Literal["changed", "dropped", "added", "unsigned", "incomplete", "later"]
    """Two values apply only to exports. `incomplete` means that something the event refers to is
    missing, and `later` means that the event lies past the export's end.
    """
    since: int | None = None
    """If heads are missing, the fault is only known to lie after this `seq` and up to `seq`."""
    count: int = 1
    last: int | None = None
    """If several events were dropped, the `seq` of the last one. `count` says how many."""

    def __str__(self) -> str:
        location = f"of {self.conversation} in the {self.where}"
        if self.what == "unsigned":
            return f"The head for event {self.seq} {location} is not signed by a trusted key."
        if self.what == "incomplete":
            return f"Event {self.seq} {location} names a blob or a sub-agent that is not there."
        if self.what == "later":
            return (
                f"The kept heads of {self.conversation} go on to event {self.seq}. The export is "
                "sound as far as it goes, but was made before that, or was cut short."
            )
        if self.since is not None:
            return (
                f"An event from {self.since + 1} to {self.seq} {location} is not as it was signed."
            )
        message = f"Event {self.seq} {location} was {self.what}."
        if self.count > 1:
            return f"{message} In all, {self.count} events are lost, {self.seq} to {self.last}."
        return message


@published_as("Verification")
class HashChainVerificationResult(_HashChainModel):
    """The result of checking a conversation's log against its signed heads."""

    conversation: str
    events: int
    """How many events the signed heads cover."""
    kept: int
    """How many of the heads that an observer kept belong to this conversation."""
    keys: list[str]
    """The public keys that signed the heads."""
    fault: EventLogHashChainMismatch | None
    """The first fault that was found."""


class HashChainHeadsQuery(_HashChainModel):
    """Asks the persister for a conversation's signed heads after a `seq`."""

    conversation: Name
    after: Annotated[int, Field(ge=0, le=2**62)] = 0


class HashChainHeadsPage(_HashChainModel):
    """A page of signed heads, with the digests of the events in the database."""

    heads: list[SignedHashChainHead]
    more: bool
    stored: list[Entry]
    """The current digests of the database's events after `after`, up to the end of `heads` or of
    the database.
    """
    position: int
    """The database has all events up to this `seq`."""
    key: PublicKey


def entry(event: Event) -> Entry:
    fields = event.model_dump(mode="json", exclude={"void"}, exclude_defaults=True)
    return event.seq, digest(canonical(fields))


def link(before: str, entry: Entry) -> str:
    return digest((before + entry[1]).encode())


def compare(
    conversation: str,
    where: Where,
    found: Sequence[Entry],
    heads: Iterable[SignedHashChainHead],
    upto: int = 0,
) -> EventLogHashChainMismatch | None:
    """Return the first difference from the heads, which must cover every event up to `upto`."""
    seqs, links = [seq for seq, _ in found], list(accumulate(found, link, initial=""))

    def fault(seq: int, what: str, since: int | None = None) -> EventLogHashChainMismatch:
        fields = {"seq": seq, "what": what, "since": since}
        return EventLogHashChainMismatch.model_validate(
            fields | {"conversation": conversation, "where": where}
        )

    def faults() -> Iterator[EventLogHashChainMismatch]:
        for earlier, later in pairwise(seqs):
            if later <= earlier:
                yield fault(later, "added")
                return
        sound = 0
        for head in sorted(heads, key=lambda head: head.after):
            start, end = bisect_right(seqs, head.after), bisect_right(seqs, head.seq)
            if head.after > sound and links[start] != head.before:
                yield fault(head.after, "changed", sound)
            signed, present = dict(head.events), dict(found[start:end])
            for seq in signed.keys() | present.keys():
                if signed.get(seq) != present.get(seq):
                    lacking = "added" if seq not in signed else "dropped"
                    yield fault(seq, "changed" if seq in signed and seq in present else lacking)
            sound = max(sound, head.seq)
        yield from (fault(seq, "added") for seq in seqs if sound < seq <= upto)

    found_faults = list(faults())
    first = earliest(found_faults)
    dropped = {each.seq for each in found_faults if each.what == "dropped"}
    if first and first.what == "dropped" and len(dropped) > 1:
        return first.model_copy(update={"count": len(dropped), "last": max(dropped)})
    return first


def recorded_loss(events: Iterable[Event], where: Where) -> EventLogHashChainMismatch | None:
    """Return the loss that a folded log records. The chain continues without the lost events."""
    records = [
        (event.conversation_id, lost)
        for event in events
        if event.void != "duplicate"
        and isinstance(lost := content(event), EventLogDataLossPayload)
        and not lost.sub_agent
    ]
    if not records:
        return None
    count = sum(lost.count for _, lost in records)
    return EventLogHashChainMismatch(
        conversation=records[0][0],
        where=where,
        seq=min(lost.first for _, lost in records),
        what="dropped",
        count=count,
        last=max(lost.last for _, lost in records) if count > 1 else None,
    )


def earliest(
    faults: Iterable[EventLogHashChainMismatch | None],
) -> EventLogHashChainMismatch | None:
    return min(
        filter(None, faults), key=lambda each: (each.seq, each.since is not None), default=None
    )
