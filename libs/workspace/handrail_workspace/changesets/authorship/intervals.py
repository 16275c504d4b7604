"""Reads from a log what happened between each checkpoint and the next. This module does no I/O."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from handrail_schemas import tools
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads.runtime import ChangedBy
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.fold.timeline import ConversationStateAtEvent
from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.changesets.authorship.editor_edits import EditorEdits, editor_edits


@dataclass
class SpanBetweenCheckpoints:
    """The time between two snapshots of one conversation."""

    before: str
    after: str
    began: int = 0
    ended: int = 0
    """The stream positions of the two checkpoints."""
    checkpoint: p.CheckpointPayload | None = None
    previous: p.CheckpointPayload | None = None
    calls: list[p.ModelReplyToolCallRecord] = field(default_factory=list)
    """The actions that may have changed files meanwhile."""
    doubtful: bool = False
    """A person made those calls during a takeover, or a checkpoint between the two failed."""
    known: dict[str, ChangedBy] = field(default_factory=dict)
    """Paths whose author the log shows in some other way."""
    edits: EditorEdits = field(default_factory=dict)
    """What the agent asked of the file editor, if the checkpoint does not name authors."""
    rewind: str = ""
    """The id of the rewind that was under way."""
    rewound: p.RewindCompletedPayload | None = None
    """How that rewind ended, if it was completed."""

    @property
    def delegated(self) -> bool:
        return any(call.tool == tools.DelegateTool.name for call in self.calls)

    @property
    def only_by_action(self) -> bool:
        checkpoint = self.checkpoint
        if checkpoint is None or self.doubtful or self.known or self.rewind or self.delegated:
            return False
        return checkpoint.changed_by == "action" and not checkpoint.changed_by_path

    def author(self, path: str) -> ChangedBy:
        if well_formed(path) in self.known:
            return self.known[well_formed(path)]
        if self.checkpoint is None:
            return "unknown"
        if self.checkpoint.changed_by is None:
            # The first release did not record authors. Whatever came with an action may also have
            # been written by the user while the model was thinking.
            return "unknown" if self.calls or self.doubtful else "outside"
        author = self.checkpoint.who_changed(path)
        return "unknown" if author == "action" and self.doubtful else author


def intervals(events: Sequence[Event]) -> list[SpanBetweenCheckpoints]:
    """Splits one conversation's log into intervals. `events` must not include void ones."""
    state, found = ConversationState(events[0].conversation_id), list[SpanBetweenCheckpoints]()
    by_people: set[str] = set()
    began, failed = events[0].seq, False
    for event in events:
        files = state.files
        before, previous, calls = files.snapshot, files.checkpoint, list(files.unsaved)
        fold(state, event)
        match content(event):
            case p.UserToolCallPayload(action_id=action_id):
                by_people.add(action_id)
            case p.CheckpointPayload(snapshot=None):
                failed = True
            case p.CheckpointPayload(snapshot=str(after)) as checkpoint:
                if before:
                    interval = SpanBetweenCheckpoints(
                        before, after, began, event.seq, checkpoint, previous, calls
                    )
                    interval.doubtful = failed or any(c.action_id in by_people for c in calls)
                    interval.rewind = state.rewinding.event_id if state.rewinding else ""
                    if checkpoint.changed_by is None and not interval.doubtful:
                        interval.edits = editor_edits(calls, settings_of(state).workspace)
                    found.append(interval)
                began, failed = event.seq, False
            case p.UploadWrittenToWorkspacePayload(path=path, problem="") if (
                found and not found[-1].calls
            ):
                found[-1].known[path] = "outside"
            case p.RewindCompletedPayload() as rewound:
                for interval in found:
                    if interval.rewind == rewound.rewind:
                        interval.rewound = rewound
    return found


def unrecorded_interval(
    found: Sequence[SpanBetweenCheckpoints],
    state: ConversationState,
    before: str,
    now: p.CheckpointPayload,
) -> SpanBetweenCheckpoints:
    """The interval that `now` would end, if it were appended."""
    files, began = state.files, found[-1].ended if found else 0
    after, doubtful = now.snapshot or before, bool(files.problem)
    return SpanBetweenCheckpoints(
        before, after, began, sys.maxsize, now, files.checkpoint, files.unsaved, doubtful
    )


def after_point(
    found: Sequence[SpanBetweenCheckpoints], point: ConversationStateAtEvent
) -> list[SpanBetweenCheckpoints]:
    """Returns the intervals after a point, whose own checkpoint may come later in the log."""
    later = [interval for interval in found if interval.ended > point.events[-1].seq]
    if later and later[0].before != point.snapshot == later[0].after:
        return later[1:]
    return later
