"""Brings a sub-agent's changes from its copy into its parent's folder, as one transaction."""

import asyncio
from contextlib import closing
from pathlib import Path

from handrail_bus import heritage
from handrail_bus.conversations import Conversations
from handrail_bus.session import Session
from handrail_runtime.changesets.hidden_moves import maybe_moved
from handrail_runtime.changesets.intervals import intervals
from handrail_runtime.changesets.merge import plan_merge
from handrail_runtime.changesets.snapshots import SnapshotReader
from handrail_runtime.changesets.transaction import transaction
from handrail_runtime.checkpoints import shipping
from handrail_runtime.checkpoints.shipping import in_thread
from handrail_runtime.config import RuntimeConfig
from handrail_runtime.disk import Disk
from handrail_runtime.files.bounds import for_writing
from handrail_runtime.outages import patiently
from handrail_runtime.quarters import Quarters
from handrail_schemas import timeline
from handrail_schemas.limits import OUTPUT_CHARS
from handrail_schemas.results import shorten
from handrail_schemas.rewinds import name_some
from handrail_schemas.values import well_formed


async def take_changes(
    session: Session,
    config: RuntimeConfig,
    disk: Disk,
    quarters: Quarters,
    folder: Path,
    child: str,
) -> str:
    """Merge the changes and return the model's report. On HandrailError, nothing has changed."""
    events = await heritage.counted(Conversations(session.log), child)
    files, screen = timeline.point(events, None).state.files, await quarters.screen()
    assert files.first
    assert files.snapshot
    span, rules = (files.first, files.snapshot), (quarters.policy, session.state.guidance)

    async def take() -> str:
        with closing(disk.store(folder)) as store:
            first, latest = [
                shipping.tree_of(await patiently(shipping.fetch, store, session.log.blobs, each))
                for each in span
            ]
            return await in_thread(merge, SnapshotReader(store), first, latest)

    def merge(reader: SnapshotReader, first: str, latest: str) -> str:
        with transaction(config.data, folder, "take_changes") as current, reader:
            spare = maybe_moved(reader, first, latest, intervals(events))
            plan = plan_merge(reader, [first], latest, folder, spare=spare)
            # This happens outside the sandbox, so it may write only what the agent may.
            bounds = for_writing(folder, screen, config, *rules)
            for change in plan.changes:
                bounds.check(change.path)
            current.commit(plan.changes, reader.read)
        lines = [f"{verb:8}{path}" for path, verb in plan.verbs.items()]
        report = shorten("\n".join(lines) or "Your workspace has them already.", OUTPUT_CHARS // 2)
        if plan.spared:
            report += (
                f"\nNot deleted: {name_some(plan.spared)}. The sub-agent may have moved them to an "
                "ignored folder, which does not come along. Delete them yourself if that is meant."
            )
        return screen.masker.text(well_formed(report))

    return await asyncio.shield(disk.begin(take()))
