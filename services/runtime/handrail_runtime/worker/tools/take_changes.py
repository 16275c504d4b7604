"""Brings a sub-agent's changes from its copy into its parent's folder, as one transaction."""

import asyncio
from contextlib import closing
from pathlib import Path

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.retry import retry_while_unavailable
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.files.access_rules import for_writing
from handrail_runtime.worker.provisioner import SandboxProvisioner
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_schemas.fold import timeline
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import OUTPUT_CHARS
from handrail_schemas.rpc.rewinds import name_some
from handrail_schemas.tools.results import shorten
from handrail_workspace.changesets.atomic.transaction import transaction
from handrail_workspace.changesets.authorship.hidden_moves import maybe_moved
from handrail_workspace.changesets.authorship.intervals import intervals
from handrail_workspace.changesets.merge_plan import plan_merge
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.transfer import in_thread


async def take_changes(
    session: WorkerConversationSession,
    config: RuntimeWorkerOperatorConfig,
    storage: HostWorkspaceStorage,
    provisioner: SandboxProvisioner,
    folder: Path,
    child: str,
) -> str:
    """Merge the changes and return the model's report. On HandrailError, nothing has changed."""
    events = await inherited_history.counted_events(ConversationStore(session.log), child)
    files, checkpoint_filter = (
        timeline.find_point(events, None).state.files,
        await provisioner.checkpoint_filter(),
    )
    assert files.first
    assert files.snapshot
    span, rules = (files.first, files.snapshot), (provisioner.policy, session.state.guidance)

    async def take() -> str:
        with closing(storage.store(folder)) as store:
            first, latest = [
                transfer.tree_of(
                    await retry_while_unavailable(
                        transfer.fetch_snapshot, store, session.log.blobs, each
                    )
                )
                for each in span
            ]
            return await in_thread(merge, SnapshotReader(store), first, latest)

    def merge(reader: SnapshotReader, first: str, latest: str) -> str:
        with transaction(config.data, folder, "take_changes") as current, reader:
            spare = maybe_moved(reader, first, latest, intervals(events))
            plan = plan_merge(reader, [first], latest, folder, spare=spare)
            # This happens outside the sandbox, so it may write only what the agent may.
            access_rules = for_writing(folder, checkpoint_filter, config, *rules)
            for change in plan.changes:
                access_rules.check(change.path)
            current.commit(plan.changes, reader.read)
        lines = [f"{verb:8}{path}" for path, verb in plan.verbs.items()]
        report = shorten("\n".join(lines) or "Your workspace has them already.", OUTPUT_CHARS // 2)
        if plan.spared:
            report += (
                f"\nNot deleted: {name_some(plan.spared)}. The sub-agent may have moved them to an "
                "ignored folder, which does not come along. Delete them yourself if that is meant."
            )
        return checkpoint_filter.masker.text(well_formed(report))

    return await asyncio.shield(storage.begin(take()))
