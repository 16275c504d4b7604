"""Reads the logs of a conversation's sub-agents, whose changes count as its own."""

from contextlib import suppress

from handrail_bus.heritage import Source
from handrail_runtime.changesets.intervals import Interval, intervals
from handrail_schemas.errors import NotFound
from handrail_schemas.events import Event
from handrail_schemas.state import State

Family = list[tuple[State, list[Event]]]
"""The state of each sub-agent, at any depth, with the events of its log that are not void."""


async def descendants(source: Source, parent: State) -> Family:
    found: Family = []
    for id in parent.children:
        with suppress(NotFound):  # An import may have come without its sub-agents.
            child = State(id)
            events = [event async for event in source.read(child) if not event.void]
            if child.settings:
                found += [(child, events), *await descendants(source, child)]
    return found


def shared_intervals(family: Family, after: int = 0) -> list[list[Interval]]:
    """Returns the intervals of the sub-agents that worked in their ancestor's own folder.

    Only intervals that ended after the stream position `after` are included.
    """
    in_copies = {child.id for child, _ in family if not child.shares}
    return [
        [
            interval
            for interval in intervals(events)
            if interval.ended > after and interval.checkpoint and not interval.checkpoint.copy_id
        ]
        for child, events in family
        if child.shares and child.shares.conversation not in in_copies
    ]
