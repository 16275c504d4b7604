"""The payloads that a user sends. A parent conversation sends the same ones to its sub-agents."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from handrail_schemas.events.payloads.base import Digest, EventPayload, Images, Name
from handrail_schemas.events.payloads.control import Person
from handrail_schemas.events.payloads.kinds import event_kind
from handrail_schemas.limits import WORKSPACE_PATH_CHARS

SECRET_NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_]{0,63}$"
SecretName = Annotated[str, Field(pattern=SECRET_NAME_PATTERN)]
Lookup = Annotated[str, Field(pattern=r"^\w[\w.@:#-]*(/\w[\w.@:#-]*)*$", max_length=256)]


def _inside(path: str) -> str:
    if path and ("\0" in path or {"", ".", ".."} & set(path.split("/"))):
        raise ValueError("must be a path inside the workspace, without `..`")
    return path


WorkspacePath = Annotated[str, Field(max_length=WORKSPACE_PATH_CHARS), AfterValidator(_inside)]
"""A path relative to the top of the workspace. The empty path is the workspace itself."""


@event_kind("upload", actors=("user",), blobs={"blob": "plain"})
class FileUploadPayload(EventPayload):
    """A file for the workspace. The runtime puts it there as soon as no action is running."""

    path: WorkspacePath
    blob: Digest
    sealed: bool = False
    """The blob is sealed like a secret, because the file may hold a credential."""


@event_kind(
    "secret", actors=("user", "parent", "runtime"), postable=True, blobs={"sealed": "secret"}
)
class SecretUpdatePayload(EventPayload):
    """Gives, rotates or withdraws a secret. From the runtime, it is what a lookup found."""

    name: SecretName
    sealed: Digest | None = None
    """A blob with the value, which only the runtimes can open."""
    lookup: Lookup | None = None
    """What the runtime asks its secret store for, at each use. A secret with neither `sealed` nor
    `lookup` is withdrawn.
    """


@event_kind("message", actors=("user", "parent"), postable=True, blobs={"blob": "plain"})
class UserMessagePayload(EventPayload):
    """A message for the model. It starts an idle conversation, unless that is paused."""

    text: Annotated[str, Field(min_length=1)]
    images: Images = Field(default_factory=list)


@event_kind("approval", actors=("user", "parent"), postable=True)
class ApprovalDecisionPayload(EventPayload):
    """The answer to an `ask` verdict."""

    action_id: Name
    approved: bool
    reason: str = ""
    scope: Literal["once", "conversation"] = "once"
    """With `conversation`, the same call is not asked about again. An approved host is never asked
    about again.
    """
    arguments: dict[str, Any] | None = None
    """Approves these arguments instead of the model's. That makes a new action, whose id is this
    event's id, and which is judged again.
    """
    by: Person | None = None


@event_kind("pause", actors=("user", "parent"), postable=True)
class PausePayload(EventPayload):
    """Lets a running action end, and starts nothing more until `resume`."""


@event_kind("interrupt", actors=("user", "parent"), postable=True)
class InterruptPayload(EventPayload):
    """Ends a running action, cancels those not yet started, and waits for the user."""


@event_kind("resume", actors=("user", "parent"), postable=True)
class ResumePayload(EventPayload):
    """Carries on after a pause, an interrupt or an error."""

    pool: Name | None = None
    """Hands the conversation to other workers."""
    hold: bool = False
    """Only change the pool. A stopped conversation stays stopped."""
    accept_loss: bool = False
    """Continue although the log has lost events. Until then, nothing else counts."""
