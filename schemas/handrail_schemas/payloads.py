"""What each kind of event says. A new kind is a class here, a line in KINDS and a rule in the fold.

Whatever the fold decides on is a number, a choice or a short name. Free text has no maximum
length here, because long text travels as a blob (see `spill`) and must not change a decision.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from handrail_schemas import limits
from handrail_schemas.subjects import NAME_PATTERN, SHARED_POOL

RULES = 1
"""The newest version of the fold's rules. A conversation keeps the one it was created with."""

DEFAULT_WORKSPACE = "/workspace"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Steps = Annotated[int, Field(ge=1, le=1_000_000)]
BaseUrl = Annotated[str, Field(pattern=r"^https?://[^\s/?#@]+(/\S*)?$", max_length=900)]
Confirm = Literal["never", "risky", "always"]
DriverName = Literal["litellm", "direct"]
SandboxName = Literal["bwrap", "local"]
Mode = Literal["build", "plan"]
Network = Literal["off", "ask", "on"]
Host = Annotated[
    str,
    Field(
        pattern=r"^(\*|(\*\.)?[A-Za-z0-9_.-]+|\[[0-9a-fA-F:.]+\])(:(\*|[0-9]{1,5}))?$",
        max_length=260,
    ),
]
HOST_ADVICE = "write a host like example.com, *.example.com or example.com:8080"
Hosts = Annotated[list[Host], Field(max_length=limits.ALLOWED_HOSTS)]
SECRET_NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_]{0,63}$"
SecretName = Annotated[str, Field(pattern=SECRET_NAME_PATTERN)]
Lookup = Annotated[str, Field(pattern=r"^\w[\w.@:#-]*(/\w[\w.@:#-]*)*$", max_length=256)]
Risk = Literal["LOW", "MEDIUM", "HIGH", "UNKNOWN"]
Decision = Literal["allow", "ask", "deny"]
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


def provider_of(model: object) -> str:
    """A bare name, such as gpt-4o, is a provider of its own: it cannot be told whose it is."""
    return str(model or "").partition("/")[0]


class Payload(BaseModel):
    # Strict, so that no reader's idea of coercion decides what counts. Unknown fields are
    # ignored, so that a later release can add some.
    model_config = ConfigDict(
        frozen=True, strict=True, defer_build=True, use_attribute_docstrings=True
    )


class Created(Payload):
    """Opens a conversation and freezes its settings."""

    workspace: str
    """An absolute path: on the runtime's host, or with `upload` only inside the sandbox."""
    upload: Digest | None = None
    """A snapshot of the files to start from. The agent then works on a copy."""
    checkpoints: bool = True
    """Record the files after each action that changes them. Always so with `upload`."""
    model: str | None = None
    """A LiteLLM model name. Null leaves the choice to the agent service."""
    base_url: BaseUrl | None = None
    driver: DriverName | None = None
    sandbox: SandboxName = "bwrap"
    confirm: Confirm = "risky"
    mode: Mode = "build"
    """In `plan` the workspace is read-only."""
    network: Network = "off"
    """What becomes of a connection to a host that is not in `allow_hosts`."""
    allow_hosts: Hosts = Field(default_factory=list)
    unattended: bool = False
    """Nobody is there to approve, so what would be asked is denied."""
    max_steps: Steps = limits.MAX_STEPS
    pool: Name = SHARED_POOL
    """The workers that serve this conversation."""
    rules: Annotated[int, Field(ge=1)] = 1
    """The version of the fold's rules."""
    version: str | None = None
    """The release of Handrail that created it."""


class SettingsChange(Payload):
    """Changes the settings that it names, and leaves the rest."""

    model: str | None = None
    base_url: BaseUrl | None = None
    driver: DriverName | None = None
    confirm: Confirm = "risky"
    mode: Mode = "build"
    network: Network = "off"
    allow_hosts: Hosts = Field(default_factory=list)
    unattended: bool = False
    max_steps: Steps = limits.MAX_STEPS


class Secret(Payload):
    """Gives, rotates or withdraws a secret. From the runtime, it is what a lookup found."""

    name: SecretName
    sealed: Digest | None = None
    """A blob with the value, which only the runtimes can open."""
    lookup: Lookup | None = None
    """What the runtime asks its secret store for, at each use. With neither, it is withdrawn."""


class UserMessage(Payload):
    """Words for the model. Starts a conversation that is at rest, unless it is paused."""

    text: Annotated[str, Field(min_length=1)]


class Approval(Payload):
    """The answer to an `ask` verdict."""

    action_id: Name
    approved: bool
    reason: str = ""
    scope: Literal["once", "conversation"] = "once"
    """With `conversation`, the same call is not asked about again. A host never is."""


class Pause(Payload):
    """Lets a running action end, and starts nothing more until `resume`."""


class Interrupt(Payload):
    """Ends a running action, cancels those not yet started, and waits for the user."""


class Resume(Payload):
    """Carries on after a pause, an interrupt or an error."""

    pool: Name | None = None
    """Hands the conversation to other workers."""


class Briefing(Payload):
    """The fixed start of every model request, recorded before the first one."""

    system_prompt: str
    tools: list[dict[str, Any]]
    version: str


class Call(Payload):
    """One tool call of a model reply."""

    action_id: Name
    """Handrail's name for the call, unique in the conversation."""
    tool: Annotated[str, Field(max_length=256)]
    arguments: dict[str, Any] | str
    """A string when what the model wrote is not a JSON object."""
    call_id: str = ""
    """The provider's name for the call, unaltered."""
    provider_fields: dict[str, Any] = Field(default_factory=dict)


class AgentMessage(Payload):
    """A model reply without tool calls. It hands the turn to the user."""

    turn: int
    """The turn that this answers. A reply to any other than the open one is void."""
    heard: int
    """How many of the user's messages, and of Handrail's notices, the request held."""
    text: str = ""
    model: str = ""
    request_digest: str = ""
    provider_fields: dict[str, Any] = Field(default_factory=dict)
    """Reasoning and signatures, to be sent back unchanged."""


class AgentAction(AgentMessage):
    """A model reply with all its tool calls, which run in order."""

    calls: Annotated[list[Call], Field(min_length=1, max_length=limits.CALLS_PER_REPLY)]


class Verdict(Payload):
    """The security service's decision on one action."""

    action_id: Name
    digest: str
    """Of the tool's name and arguments."""
    decision: Decision
    risk: Risk
    rule: str
    reason: str
    signature: str
    """Ed25519, in base64."""


class Started(Payload):
    """The claim on an action. Only the first counts, and only its sandbox may run the action."""

    action_id: Name
    sandbox_id: Name | None = None
    """Null for a tool that needs no sandbox."""
    host: Name | None = None
    """The runtime's disk. Later work goes back there if it can."""
    copy_id: Name | None = None
    """The copy of the workspace that it runs on. Null for the folder itself."""


class Observation(Payload):
    """The result of an action."""

    action_id: Name
    outcome: Outcome
    output: str = ""
    exit_code: int | None = None
    notes: list[str] = Field(default_factory=list)
    """What Handrail tells the model beside the output."""
    diff: str | None = None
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


class RepositoryPolicy(Payload):
    """The workspace's own policy file, as it was before the first action."""

    text: str = ""


class Connection(Payload):
    """The running action wants to reach a host. That is judged, and approved, like an action."""

    action_id: Name
    """A new one, for the verdict and the approval to name."""
    host: Annotated[str, Field(pattern=r"^[a-z0-9_.:-]{1,253}$")]
    port: Annotated[int, Field(ge=1, le=65535)]


class Queued(Payload):
    """Work is due, and every replica of the service is full."""


class Admitted(Payload):
    """A replica has taken work that was queued."""


class Failure(Payload):
    """A service could not do its work. The conversation stops until it is resumed."""

    work: Annotated[str, Field(max_length=128)]
    """The piece of work that failed. The event is void unless that is still due."""
    code: Name
    message: str


WORKERS = ("agent", "security", "runtime")

KINDS: dict[tuple[str, str], type[Payload]] = {
    ("user", "created"): Created,
    ("user", "settings"): SettingsChange,
    ("user", "secret"): Secret,
    ("user", "message"): UserMessage,
    ("user", "approval"): Approval,
    ("user", "pause"): Pause,
    ("user", "interrupt"): Interrupt,
    ("user", "resume"): Resume,
    ("agent", "briefing"): Briefing,
    ("agent", "action"): AgentAction,
    ("agent", "message"): AgentMessage,
    ("agent", "error"): Failure,
    ("security", "verdict"): Verdict,
    ("security", "error"): Failure,
    ("runtime", "policy"): RepositoryPolicy,
    ("runtime", "secret"): Secret,
    ("runtime", "connection"): Connection,
    ("runtime", "started"): Started,
    ("runtime", "observation"): Observation,
    ("runtime", "checkpoint"): Checkpoint,
    ("runtime", "restored"): Restored,
    ("runtime", "error"): Failure,
    **{(worker, "queued"): Queued for worker in WORKERS},
    **{(worker, "admitted"): Admitted for worker in WORKERS},
}

KIND_OF = {model: kind for (_, kind), model in KINDS.items()}
