"""Turns an export's conversation, and each of its sub-agents, into a fork with a new id."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from handrail_common.blob_protocols import BlobWriterProtocol
from handrail_core.exports.zip_format import damaged
from handrail_core.history import inherited_history
from handrail_schemas.events.artifacts import with_blobs_replaced
from handrail_schemas.events.envelope import Event, with_payload
from handrail_schemas.events.payloads import InheritedForkHistory, SubagentProgressPayload
from handrail_schemas.events.snapshots import NO_FILES
from handrail_schemas.fold import timeline
from handrail_schemas.fold.summary import parent_of, settings_of
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import DELEGATION_DEPTH
from handrail_workspace.checkpoints.transfer import in_thread

_ENDED = ("idle", "finished", "stuck", "error")


@dataclass(frozen=True)
class ImportedConversationStartingPoint:
    """The fork that one conversation of an export will become."""

    id: str
    workspace: str
    files: str
    heritage: InheritedForkHistory


async def plan_import(
    root: str,
    histories: Mapping[str, Sequence[timeline.Generation]],
    snapshots: Mapping[str, str],
    blobs: BlobWriterProtocol,
) -> list[ImportedConversationStartingPoint]:
    """Plan a fork for each conversation. Each parent comes before its sub-agents."""
    ids = {old: new_id() for old in histories}
    points = {old: await _end_of(history, snapshots, ids) for old, history in histories.items()}
    below = defaultdict[str | None, list[str]](list)
    for old, point in points.items():
        if old != root:
            below[parent_of(settings_of(point.state))].append(old)

    async def plan(
        old: str, parent: ImportedConversationStartingPoint | None, depth: int
    ) -> list[ImportedConversationStartingPoint]:
        state = points[old].state
        files = state.files.snapshot
        if files not in snapshots.values():
            if files and not parent:
                raise damaged("it lacks the files of its last checkpoint")
            # A sub-agent that worked in its parent's folder may have no checkpoint of its own.
            files = parent.files if parent else await blobs.put(NO_FILES)
        children = [_report(state.subagents.reports, ids[id], points[id]) for id in below[old]]
        heritage = await inherited_history.store_fork_history(blobs, points[old])
        family = {"children": children, "parent": parent.id if parent else None}
        assert files
        fork = ImportedConversationStartingPoint(
            ids[old], settings_of(state).workspace, files, heritage.model_copy(update=family)
        )
        forks = [fork]
        for child in below[old]:
            if depth == DELEGATION_DEPTH:
                raise damaged(f"its sub-agents are nested more than {DELEGATION_DEPTH} deep")
            forks += await plan(child, fork, depth + 1)
        return forks

    forks = await plan(root, None, 0)
    if len(forks) < len(histories):
        raise damaged("it holds a conversation that is not a sub-agent of the first")
    return forks


async def _end_of(
    history: Sequence[timeline.Generation], snapshots: Mapping[str, str], ids: Mapping[str, str]
) -> timeline.ConversationStateAtEvent:
    *earlier, own_events = [
        [_with_new_ids(with_blobs_replaced(event, snapshots), ids) for event in events]
        for events in history
    ]
    return replace(await in_thread(timeline.find_point, own_events, None), earlier=earlier)


def _with_new_ids(event: Event, ids: Mapping[str, str]) -> Event:
    """Point a report on a sub-agent at the conversation that the sub-agent has become."""
    old = event.payload.get("conversation")
    if event.kind == "child" and isinstance(old, str) and old in ids:
        return with_payload(event, event.payload | {"conversation": ids[old]})
    return event


def _report(
    reports: Mapping[str, SubagentProgressPayload], id: str, end: timeline.ConversationStateAtEvent
) -> SubagentProgressPayload:
    """Build a sub-agent's report. A fork starts idle, so no sub-agent is running or asking."""
    state, settings = end.state, settings_of(end.state)
    report = reports.get(id) or reports.get(state.id)
    if report is None:
        agent = settings.lineage.agent.name if settings.lineage else "general"
        report = SubagentProgressPayload(
            action_id=id, conversation=id, agent=agent, status="idle", progress=0
        )
    status = report.status if report.status in _ENDED else "paused"
    changes = {"conversation": id, "status": status, "questions": [], "waits": False}
    return report.model_copy(update=changes | {"title": report.title or state.title})
