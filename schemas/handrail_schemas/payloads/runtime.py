"""What the runtime reports."""

from typing import Annotated, Literal

from pydantic import Field

from handrail_schemas.costs import Cost
from handrail_schemas.payloads.base import Call, Count, Digest, Images, Name, Payload
from handrail_schemas.payloads.registered import ToolSpecs
from handrail_schemas.payloads.security import Verdict
from handrail_schemas.values import well_formed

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


class Started(Payload):
    """The claim on an action. Only the first counts, and only its sandbox may run the action."""

    action_id: Name
    sandbox_id: Name | None = None
    """Null for a tool that needs no sandbox."""
    host: Name | None = None
    """The runtime's disk. Later work goes back there if it can."""
    copy_id: Name | None = None
    """The copy of the workspace that it runs on. Null for the folder itself."""
    sealing_key: Annotated[str, Field(max_length=64)] = ""
    """For a user's function: what to seal its result to. X25519, in base64."""
    image: Annotated[str, Field(max_length=1024)] | None = None
    """The digest of the sandbox's image, or its id if it came from no registry."""


class Ruling(Payload):
    """What the hooks of one moment said, together."""

    decision: Literal["pass", "ask", "block", "halt"] = "pass"
    reason: str = ""
    context: str = ""
    """For the model to read, whatever the decision."""


class Turn(Payload):
    """Where an outside agent has got to. It is that agent's own word."""

    text: str = ""
    """What it has said since the result before."""
    wants: Call | None = None
    """What it asks leave to do, as a call of ours."""
    ended: str = ""
    """Its reason to stop, or `lost` if it no longer knows the conversation."""
    cost: Cost | None = None


class Observation(Payload):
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
    """The tools that the MCP servers have, if this is the routine that asks them."""
    changed: bool = False
    """The files may have changed, so a checkpoint is due."""
    ruling: Ruling | None = None
    turn: Turn | None = None


class Stopped(Payload):
    """After an interrupt, the command that had come back as still running has been ended."""

    action_id: Name
    """The latest action whose result said that the command was running."""
    changed: bool = False
    """The files may have changed, so a checkpoint is due."""


class Checkpoint(Payload):
    """The workspace as it was after an action, and before the next."""

    action_id: Name | None
    """The last action that was started. Null before the first."""
    snapshot: Digest | None
    """Null if the files could not be recorded."""
    problem: str = ""
    """Why they could not."""
    host: Name | None = None
    copy_id: Name | None = None
    folder_id: str = ""
    """Tells the folder itself from another at the same path on another host."""
    files: list[str] = Field(default_factory=list)
    """Some of those that differ from the checkpoint before."""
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


class Restored(Payload):
    """The work goes on in a new copy of the workspace, made from the latest snapshot."""

    copy_id: Name
    snapshot: Digest
    path: Annotated[str, Field(pattern="^/")]
    """Where the agent sees the copy. It is the conversation's `workspace` from here on."""
    lost: list[Name] = Field(default_factory=list)
    """The actions whose changes the snapshot lacks."""
    note: str = ""
    """What the model is told."""
    host: Name | None = None


class Placed(Payload):
    """An upload is in the workspace, and in its latest checkpoint if that may have it."""

    upload_id: Name
    """The `event_id` of the upload."""
    path: str
    problem: str = ""
    """Why it is not."""
    copy_id: Name | None = None


class RepositoryPolicy(Payload):
    """The workspace's own policy file, as it was before the first action."""

    text: str = ""


class Connection(Payload):
    """The running action wants to reach a host. That is judged, and approved, like an action."""

    action_id: Name
    """A new one, for the verdict and the approval to name."""
    host: Annotated[str, Field(pattern=r"^[a-z0-9_.:-]{1,253}$")]
    port: Annotated[int, Field(ge=1, le=65535)]


class Question(Payload):
    """An action that waits for approval further down."""

    conversation: Name
    call: Call
    verdict: Verdict


class Child(Payload):
    """How a sub-agent of the running `delegate` call stands. The totals include its own."""

    action_id: Name
    conversation: Name
    agent: str
    title: str = ""
    status: Name
    progress: Count
    """How many of its events had counted. A report that is no further on is void."""
    steps: Count = 0
    cost: Cost = Field(default_factory=Cost)
    unpriced_tokens: Count = 0
    questions: list[Question] = Field(default_factory=list)
    waits: bool = False
    """It has not ended, and goes on only when a person resumes or releases it."""
    resumes: Count = 0
    """How often a person has resumed this sub-agent, or one below it, by its own id."""
