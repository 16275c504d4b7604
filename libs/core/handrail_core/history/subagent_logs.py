"""Reads the logs of a conversation's sub-agents, whose changes count as its own."""

from contextlib import suppress

from handrail_core.history.inherited_history import EventAndBlobSource
from handrail_schemas.errors import ResourceNotFoundError
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.state import ConversationState
from handrail_workspace.changesets.authorship.intervals import SpanBetweenCheckpoints, intervals

SubagentLogs = list[tuple[ConversationState, list[Event]]]
"""The state of each sub-agent, at any depth, with the events of its log that are not void."""


async def descendants(source: EventAndBlobSource, parent: ConversationState) -> SubagentLogs:
    found: SubagentLogs = []
    for id in parent.children:
        with suppress(ResourceNotFoundError):  # An import may have come without its sub-agents.
            child = ConversationState(id)
            events = [event async for event in source.read(child) if not event.void]
            if child.settings:
                found += [(child, events), *await descendants(source, child)]
    return found


def shared_intervals(family: SubagentLogs, after: int = 0) -> list[list[SpanBetweenCheckpoints]]:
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
