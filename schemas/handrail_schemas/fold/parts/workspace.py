"""The part of the state that tracks the workspace's files."""

from dataclasses import dataclass, field

from handrail_schemas.events.payloads import (
    CheckpointPayload,
    FileUploadPayload,
    ModelReplyToolCallRecord,
)


@dataclass(slots=True)
class WorkspaceCheckpointState:
    """Where the workspace is, and how much of it has been saved in checkpoints."""

    first: str | None = None
    """The snapshot that the conversation began with."""
    snapshot: str | None = None
    checkpoint: CheckpointPayload | None = None
    """The latest checkpoint that has a snapshot."""
    problem: str = ""
    """Why the most recent checkpoint has no snapshot."""
    copy_id: str | None = None
    left_at: CheckpointPayload | None = None
    """The last checkpoint of the original folder, if the work has moved to a copy."""
    first_is_late: bool = False
    """Whether actions had run before the first successful checkpoint."""
    unsaved: list[ModelReplyToolCallRecord] = field(default_factory=list)
    """The calls that changed files after `snapshot`."""
    saving: bool = False
    """Whether a checkpoint is due."""
    notice: str = ""
    uploads: dict[str, FileUploadPayload] = field(default_factory=dict)
    """The uploads that wait to be placed, oldest first, by event id."""

    def record_change(self, call: ModelReplyToolCallRecord) -> None:
        self.unsaved.append(call)
        self.saving = True

    def take_notice(self) -> str:
        """Return what the model has yet to be told about a restored workspace, and forget it."""
        notice, self.notice = self.notice, ""
        return notice
