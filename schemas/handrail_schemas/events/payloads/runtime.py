"""What the runtime reports."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads.base import (
    Count,
    Digest,
    EventPayload,
    Images,
    ModelReplyToolCallRecord,
    Name,
)
from handrail_schemas.events.payloads.kinds import event_kind
from handrail_schemas.events.payloads.registered import ToolSpecs
from handrail_schemas.events.payloads.security import SecurityVerdictPayload
from handrail_schemas.formats.json_values import well_formed

Outcome = Literal[
    "done",
    "failed",
    "running",
    "timeout",
    "interrupted",
    "killed",
    "unknown",
    "refused",
    "cancelled",
]
ChangedBy = Literal["action", "outside", "unknown"]


@event_kind("started", actors=("runtime",))
class ActionStartedPayload(EventPayload):
    """The claim on an action. Only the first counts, and only its sandbox may run the action."""

    action_id: Name
    sandbox_id: Name | None = None
    """Null for a tool that needs no sandbox."""
    host: Name | None = None
    """Identifies the runtime's disk. Later work returns to that host if it can."""
    copy_id: Name | None = None
    """The copy of the workspace that the action runs on. Null for the folder itself."""
    sealing_key: Annotated[str, Field(max_length=64)] = ""
    """For a user's function, the key with which to encrypt the result: X25519, in base64."""
    image: Annotated[str, Field(max_length=1024)] | None = None
    """The digest of the sandbox's image, or its id if it came from no registry."""


class CombinedHookDecision(EventPayload):
    """The combined decision of the hooks of one moment."""

    decision: Literal["pass", "ask", "block", "halt"] = "pass"
    reason: str = ""
    context: str = ""
    """Text for the model to read, whatever the decision."""


class ExternalAgentProgress(EventPayload):
    """An external agent's progress, as that agent itself reports it."""

    text: str = ""
    """What the agent has said since the previous result."""
    wants: ModelReplyToolCallRecord | None = None
    """What the agent asks permission to do, as a call to one of Handrail's tools."""
    ended: str = ""
    """The agent's reason for stopping, or `lost` if it no longer knows the conversation."""
    cost: Cost | None = None


@event_kind("observation", actors=("runtime",), wakes=("agent",), blobs={"blob": "plain"})
class ObservationPayload(EventPayload):
    """The result of an action."""

    action_id: Name
    outcome: Outcome
    output: str = ""
    exit_code: int | None = None
    notes: list[str] = Field(default_factory=list)
    """What Handrail tells the model beside the output."""
    diff: str | None = None
    images: Images = Field(default_factory=list)
    registered: ToolSpecs = Field(default_factory=list)
    """The MCP servers' tools, if this is the result of the system action that lists them."""
    changed: bool = False
    """The files may have changed, so a checkpoint is due."""
    ruling: CombinedHookDecision | None = None
    turn: ExternalAgentProgress | None = None


@event_kind("stopped", actors=("runtime",))
class CommandStoppedPayload(EventPayload):
    """After an interrupt, the command that had come back as still running has been ended."""

    action_id: Name
    """The latest action whose result said that the command was running."""
    changed: bool = False
    """The files may have changed, so a checkpoint is due."""


@event_kind("checkpoint", actors=("runtime",), blobs={"snapshot": "snapshot"})
class CheckpointPayload(EventPayload):
    """The workspace as it was after an action, and before the next."""

    action_id: Name | None
    """The last action that was started. Null before the first."""
    snapshot: Digest | None
    """Null if the files could not be recorded."""
    problem: str = ""
    """Why the files could not be recorded."""
    host: Name | None = None
    copy_id: Name | None = None
    folder_id: str = ""
    """Distinguishes the folder from one at the same path on another host."""
    files: list[str] = Field(default_factory=list)
    """A sample of the files that differ from the previous checkpoint."""
    left_out: dict[str, str] = Field(default_factory=dict)
    """Some of the paths that the snapshot lacks, each with the reason."""
    left_out_count: int = 0
    changed_by: ChangedBy | None = None
    """Who made the changes since the checkpoint before. `action` is the agent, through that action
    or a job that it left running. `outside` is anybody else. Null if that was not recorded."""
    changed_by_path: dict[str, ChangedBy] = Field(default_factory=dict)
    """The exceptions to `changed_by`. A key that ends in a slash stands for a whole folder."""

    def who_changed(self, path: str) -> ChangedBy:
        """Who changed a path that differs from the checkpoint before."""
        path = well_formed(path)
        if path in self.changed_by_path:
            return self.changed_by_path[path]
        while path:
            if f"{path}/" in self.changed_by_path:
                return self.changed_by_path[f"{path}/"]
            path = path.rpartition("/")[0]
        return self.changed_by or "unknown"


@event_kind("restored", actors=("runtime",), wakes=("agent",), blobs={"snapshot": "snapshot"})
class WorkspaceRestoredPayload(EventPayload):
    """The work continues in a new copy of the workspace, made from the latest snapshot."""

    copy_id: Name
    snapshot: Digest
    path: Annotated[str, Field(pattern="^/")]
    """Where the agent sees the copy. It is the conversation's `workspace` from here on."""
    lost: list[Name] = Field(default_factory=list)
    """The actions whose changes the snapshot lacks."""
    note: str = ""
    """What the model is told."""
    host: Name | None = None


@event_kind("placed", actors=("runtime",))
class UploadWrittenToWorkspacePayload(EventPayload):
    """An upload is in the workspace, and in its latest checkpoint unless that must exclude it."""

    upload_id: Name
    """The `event_id` of the upload."""
    path: str
    problem: str = ""
    """Why the upload could not be placed."""
    copy_id: Name | None = None


@event_kind("policy", actors=("runtime",), wakes=("security",))
class RepositorySecurityPolicyPayload(EventPayload):
    """The workspace's own policy file, as it was before the first action."""

    text: str = ""


@event_kind("connection", actors=("runtime",), wakes=("security",))
class EgressRequestPayload(EventPayload):
    """The running action wants to reach a host. That is judged, and approved, like an action."""

    action_id: Name
    """A new id, for the verdict and the approval to name."""
    host: Annotated[str, Field(pattern=r"^[a-z0-9_.:-]{1,253}$")]
    port: Annotated[int, Field(ge=1, le=65535)]


class SubagentApprovalRequest(EventPayload):
    """A sub-agent's action that waits for approval."""

    conversation: Name
    call: ModelReplyToolCallRecord
    verdict: SecurityVerdictPayload


@event_kind("child", actors=("runtime",))
class SubagentProgressPayload(EventPayload):
    """A report on a sub-agent of the running `delegate` call. Totals include its own sub-agents."""

    action_id: Name
    conversation: Name
    agent: str
    title: str = ""
    status: Name
    progress: Count
    """How many of the sub-agent's events had counted. A report without progress is void."""
    steps: Count = 0
    cost: Cost = Field(default_factory=Cost)
    unpriced_tokens: Count = 0
    questions: list[SubagentApprovalRequest] = Field(default_factory=list)
    waits: bool = False
    """Whether the sub-agent has not ended, and continues only when a person resumes or releases it.
    """
    resumes: Count = 0
    """How often a person has resumed this sub-agent, or one below it, by its own id."""
