"""Finds points in a conversation's past, and the sequence of events that led to its present.

A log only grows. A rewind hides a range of the log from the model, and a fork puts ranges of other
logs before it. Each log is a generation: the events that counted in one conversation.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState

Generation = Sequence[Event]


@dataclass(frozen=True)
class ConversationStateAtEvent:
    """A conversation as it was just after one event."""

    events: Generation
    """The events up to and including that one."""
    state: ConversationState
    checkpoint: p.CheckpointPayload | None
    """The checkpoint of the files at that point. It may have reached the log a little later."""
    fork_state: ConversationState | None = None
    """The initial state of the conversation that has inherited this point."""
    earlier: Sequence[Generation] = ()
    """The generations that `fork_state` has inherited before `events`."""
    passed: Sequence[int] = ()
    """The messages that awaited hooks at this point, and that were let pass later."""

    @property
    def name(self) -> str:
        return self.events[-1].event_id if self.fork_state else str(self.events[-1].seq)

    @property
    def settings_state(self) -> ConversationState:
        """The state whose settings a fork gets. Inherited ones may be from an untrusted export."""
        return self.fork_state or self.state

    @property
    def snapshot(self) -> str:
        """The snapshot of the files.

        Raises `InvalidInputError` unless the files are known exactly.
        """
        files, checkpoint = self.state.files, self.checkpoint
        if checkpoint and checkpoint.snapshot:
            return checkpoint.snapshot
        if files.snapshot and not (checkpoint or files.unsaved or files.problem):
            return files.snapshot
        why = checkpoint.problem if checkpoint else files.problem
        detail = f" ({why})" if why else ""
        raise InvalidInputError(
            f"The files at that point have no checkpoint{detail}. Choose another."
        )

    @property
    def resumable(self) -> bool:
        state = self.state
        phase, completion = state.phase, state.completion
        if holder := state.holder:
            phase = holder.found
        elif (rewinding := state.rewinding) and state.inbox.tasks == rewinding.earlier_tasks:
            phase, completion = rewinding.found, rewinding.withdrawn
        answered = completion is not None and state.inbox.all_heard
        return phase not in ("idle", "finished") and not answered and self.has_task

    @property
    def has_task(self) -> bool:
        return self.state.inbox.tasks - len(self.state.inbox.unchecked) + len(self.passed) > 0

    @property
    def snapshot_fields(self) -> dict[str, Any]:
        """The fields of a `RewindOrForkPointState` that takes a conversation to this point."""
        return {
            "plan": self.state.plan,
            "resumable": self.resumable,
            "has_task": self.has_task,
            "passed": list(self.passed),
        }


def find_point(events: Generation, at: str | None) -> ConversationStateAtEvent:
    """`at` is `step:N`, an event's id or the start of it, its `seq`, or None for the latest."""
    end = len(events) if at is None else _index(events, at.strip()) + 1
    state = ConversationState(events[0].conversation_id)
    for event in events[:end]:
        fold(state, event)
    files = state.files
    behind = files.saving or not (files.snapshot or files.problem or state.sandbox.id)
    later = (content(event) for event in events[end:] if behind and event.kind in _OF_THE_FILES)
    checkpoint = next(later, None)
    if not isinstance(checkpoint, p.CheckpointPayload):
        checkpoint = None if behind or files.unsaved or files.problem else files.checkpoint
    return ConversationStateAtEvent(
        events[:end], state, checkpoint, passed=_passed_later(state, events)
    )


def between_snapshots(
    state: ConversationState, first: str | None, latest: str | None
) -> ConversationState:
    """Return a read-only copy of the state for comparing two snapshots. None keeps its own."""
    files = state.files
    if first:
        files = replace(files, first=first, first_is_late=False)
    if latest:
        files = replace(files, snapshot=latest, problem="")
    return replace(state, files=files)


def _passed_later(then: ConversationState, events: Generation) -> list[int]:
    waiting = {number for number, _ in then.inbox.unchecked}
    if not waiting:
        return []
    end = ConversationState(then.id)
    for event in events:
        fold(end, event)
    return sorted(waiting - end.inbox.withheld - {number for number, _ in end.inbox.unchecked})


_OF_THE_FILES = ("checkpoint", "restored")


def _index(events: Generation, at: str) -> int:
    if step := re.fullmatch(r"step[:\s]*(\d{1,9})", at, re.IGNORECASE | re.ASCII):
        ends = step_ends(events)
        if int(step[1]) < min(ends):
            raise InvalidInputError(
                f"Step {step[1]} is in the inherited history. Fork there instead."
            )
        if int(step[1]) not in ends:
            raise InvalidInputError(f"There is no step {step[1]}. The steps are 0 to {max(ends)}.")
        return ends[int(step[1])]
    for name in ("event_id", "seq"):
        for index, event in enumerate(events):
            if str(getattr(event, name)) == at:
                return index
    matches = [n for n, event in enumerate(events) if len(at) > 3 and event.event_id.startswith(at)]
    if len(matches) != 1:
        raise InvalidInputError(
            f"{at[:64]!r} names no one event that counted here. Give its id or seq, or step:N."
        )
    return matches[0]


def step_ends(events: Generation) -> dict[int, int]:
    """Map each step to the index of the event that gave it its last result.

    The initial step ends just before the model's first reply.
    """
    state, ends, first = ConversationState(events[0].conversation_id), dict[int, int](), None
    for index, event in enumerate(events):
        fold(state, event)
        first = state.steps if first is None else first
        if state.steps == first or not (
            state.actions and (state.suspended_actions or not state.routine)
        ):
            ends[state.steps] = index if state.steps == first else ends.get(state.steps, index)
    return ends


def replay_visible_events(
    generations: Sequence[Generation],
) -> Iterator[tuple[ConversationState, Event | None]]:
    """Yield each event that is visible to the model, with the state right after it.

    An event of None marks a break, which a rewind or a fork made.
    """
    for number, events in enumerate(generations, 1):
        state, visible, was_seen = (
            ConversationState(events[0].conversation_id),
            _visibility(events),
            False,
        )
        for event, seen in zip(events, visible, strict=True):
            if was_seen and not seen:
                yield state, None
            was_seen = seen
            if not fold(state, event).void and seen:
                yield state, event
        if number < len(generations):
            yield state, None


def passed_at_breaks(generations: Sequence[Generation]) -> Iterator[Sequence[int]]:
    """For each break in the visible events, yield `passed` of the rewind or fork that made it."""
    for number, events in enumerate(generations):
        if number:
            created = content(events[0])
            yield (
                created.heritage.passed
                if isinstance(created, p.ConversationCreatedPayload) and created.heritage
                else ()
            )
        rewinds = (content(event) for event in events if event.kind == "rewound")
        passed = {
            each.rewind: each.passed
            for each in rewinds
            if isinstance(each, p.RewindCompletedPayload)
        }
        for index, (before, seen) in enumerate(pairwise(_visibility(events)), 1):
            if seen and not before:  # the first event after a hidden stretch is its rewind
                yield passed.get(events[index].event_id, ())


def _visibility(events: Generation) -> list[bool]:
    """Mark the events that the model sees. Walking backwards lets a rewind undo a rewind."""
    positions = {event.event_id: index for index, event in reversed(list(enumerate(events)))}
    seen, done, at = [False] * len(events), set(), len(events) - 1
    while at >= 0:
        seen[at], event, at = True, events[at], at - 1
        match content(event) if event.kind in ("rewind", "rewound") else None:
            case p.RewindCompletedPayload(rewind=asked):
                done.add(asked)
            case p.RewindRequestPayload(to=target) if event.event_id in done:
                at = min(at, positions.get(target, at))
    return seen
