"""What a user says. A parent says the same to its sub-agents."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from handrail_schemas.limits import WORKSPACE_PATH_CHARS
from handrail_schemas.payloads.base import Digest, Images, Name, Payload
from handrail_schemas.payloads.control import Person

SECRET_NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_]{0,63}$"
SecretName = Annotated[str, Field(pattern=SECRET_NAME_PATTERN)]
Lookup = Annotated[str, Field(pattern=r"^\w[\w.@:#-]*(/\w[\w.@:#-]*)*$", max_length=256)]


def _inside(path: str) -> str:
    if path and ("\0" in path or {"", ".", ".."} & set(path.split("/"))):
        raise ValueError("must be a path inside the workspace, without `..`")
    return path


WorkspacePath = Annotated[str, Field(max_length=WORKSPACE_PATH_CHARS), AfterValidator(_inside)]
"""From the top of the workspace, which is itself the empty path."""


class Upload(Payload):
    """A file for the workspace. The runtime puts it there as soon as no action is running."""

    path: WorkspacePath
    blob: Digest
    sealed: bool = False
    """The blob is sealed like a secret, because the file may hold a credential."""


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
    images: Images = Field(default_factory=list)


class Approval(Payload):
    """The answer to an `ask` verdict."""

    action_id: Name
    approved: bool
    reason: str = ""
    scope: Literal["once", "conversation"] = "once"
    """With `conversation`, the same call is not asked about again. A host never is."""
    arguments: dict[str, Any] | None = None
    """Approves these in place of the model's. That is a new action, named like this event, and it
    is judged anew."""
    by: Person | None = None


class Pause(Payload):
    """Lets a running action end, and starts nothing more until `resume`."""


class Interrupt(Payload):
    """Ends a running action, cancels those not yet started, and waits for the user."""


class Resume(Payload):
    """Carries on after a pause, an interrupt or an error."""

    pool: Name | None = None
    """Hands the conversation to other workers."""
    hold: bool = False
    """Only that: what is stopped stays so."""
    accept_loss: bool = False
    """Goes on although the log has lost events. Until then, nothing else counts."""
