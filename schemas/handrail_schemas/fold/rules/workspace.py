"""The rules for the workspace: its policy and configuration, checkpoints and uploads."""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.hooks import hooks_of
from handrail_schemas.fold.rules import registered_tools
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import cancel_unstarted, schedule_setup, wake
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.limits import WAITING_UPLOADS
from handrail_schemas.tools import CloneRepositorySystemAction


@rule_for(p.RepositorySecurityPolicyPayload)
def on_policy(
    state: ConversationState, policy: p.RepositorySecurityPolicyPayload, _: Event
) -> str | None:
    if state.repository_policy is not None:
        return "the repository's policy is known already"
    state.repository_policy = policy.text
    return None


@rule_for(p.ProjectInstructionsPayload)
def on_guidance(
    state: ConversationState, guidance: p.ProjectInstructionsPayload, _: Event
) -> str | None:
    if state.guidance is not None:
        return "the guidance is known already"
    state.guidance = guidance
    registered_tools.ask_for_servers(state, guidance)
    if not hooks_of(state, "UserPromptSubmit"):
        state.inbox.unchecked = []
    state.system_actions.due += ["UserPromptSubmit" for _ in state.inbox.unchecked]
    schedule_setup(state)
    return None


@rule_for(p.CheckpointPayload)
def on_checkpoint(
    state: ConversationState, checkpoint: p.CheckpointPayload, _: Event
) -> str | None:
    files = state.files
    if state.claimed or checkpoint.action_id != state.sandbox.last_started:
        return "it is not of the workspace after the latest action"
    if checkpoint.copy_id != files.copy_id:
        return "it is of a copy that has been replaced"
    files.saving, files.problem, state.sandbox.host = False, checkpoint.problem, checkpoint.host
    if checkpoint.snapshot:
        files.first_is_late |= not files.first and bool(state.sandbox.id)
        files.first = files.first or checkpoint.snapshot
        files.snapshot, files.checkpoint, files.unsaved = checkpoint.snapshot, checkpoint, []
    return None


@rule_for(p.WorkspaceRestoredPayload)
def on_restored(
    state: ConversationState, restored: p.WorkspaceRestoredPayload, _: Event
) -> str | None:
    files = state.files
    if state.claimed:
        return "an action is running"
    lost = [call.action_id for call in files.unsaved]
    if restored.snapshot != files.snapshot or restored.lost != lost:
        return "it is not from the latest checkpoint"
    assert state.settings
    state.settings = state.settings.model_copy(update={"workspace": restored.path})
    files.left_at = files.left_at if files.copy_id else files.checkpoint
    if (
        any(call.tool == CloneRepositorySystemAction.name for call in files.unsaved)
        and not state.cloning
    ):
        state.system_actions.due.insert(0, "clone")
    files.copy_id, files.unsaved, files.saving = restored.copy_id, [], False
    files.notice = "" if lost else restored.note
    state.sandbox.host = restored.host
    if lost and (state.steps or not state.cloning):
        # Everything that the model has said since depends on changes that are gone.
        state.inbox.add_notice()
        state.turn += 1
        cancel_unstarted(state, ActionDeniedOrCancelledReason("workspace_restored"))
        if state.phase == "finished":
            wake(state)
    return None


@rule_for(p.FileUploadPayload)
def on_upload(state: ConversationState, upload: p.FileUploadPayload, event: Event) -> str | None:
    if len(state.files.uploads) >= WAITING_UPLOADS:
        return "too many uploads are waiting"
    state.files.uploads[event.event_id] = upload
    return None


@rule_for(p.UploadWrittenToWorkspacePayload)
def on_placed(
    state: ConversationState, placed: p.UploadWrittenToWorkspacePayload, _: Event
) -> str | None:
    files = state.files
    if placed.upload_id != next(iter(files.uploads), None):
        return "that upload is not the next"
    if state.claimed or placed.copy_id != files.copy_id:
        return "an action is running, or the copy has been replaced"
    del files.uploads[placed.upload_id]
    if not placed.problem:
        state.inbox.add_notice()
    return None
