"""What workers and the supervisor say to each other: JSON lines on a Unix socket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from handrail_runtime.masking import MaskedValue
from handrail_runtime.sandboxes.plan import Plan
from handrail_schemas import limits
from handrail_schemas.errors import HandrailError
from handrail_schemas.links import Dial
from handrail_schemas.payloads import Call, Destination, Observation, ToolSpec

LINE_BYTES = 2 * limits.EVENT_BYTES
GREETING = b"handrail-supervisor 2\n"
EARLIER_GREETINGS = (b"handrail-supervisor 1\n",)
"""A supervisor outlives its workers, so one of an earlier release may outlive an upgrade."""
CLOSED = "The sandbox has ended. Open this again from the console."


class SandboxFailed(HandrailError):
    code = "sandbox"


class Terms(BaseModel):
    """When a sandbox is to end."""

    keep: bool
    """Not as soon as its worker has gone."""
    idle_seconds: float = limits.SANDBOX_IDLE_SECONDS
    seconds: float = limits.SANDBOX_SECONDS
    memory_bytes: int = limits.SANDBOX_MEMORY_BYTES
    disk_bytes: int = limits.SANDBOX_DISK_BYTES
    processes: int = limits.SANDBOX_PROCESSES
    cpus: float = limits.SANDBOX_CPUS
    since: float = 0
    """Files that were written after this time count towards the disk limit."""


class Open(BaseModel):
    """Give the id of the conversation's sandbox. With a plan, start one if there is none."""

    op: Literal["open"] = "open"
    name: str
    mark: str | None = None
    """A sandbox with another fence is ended first."""
    plan: Plan | None = None
    terms: Terms


class Run(BaseModel):
    """Give the result of a claimed action, starting it only if that is certain not to repeat it."""

    op: Literal["run"] = "run"
    name: str
    sandbox_id: str | None
    claim: int
    """The claim's sequence. A sandbox refuses any older than the last that it saw."""
    call: Call
    interrupted: bool = False
    bound: dict[str, str] = Field(default_factory=dict, repr=False)
    """The secrets that the command gets."""
    masked: list[MaskedValue] = Field(default_factory=list, repr=False)
    folder: str = ""
    """Where the workspace is on the host, if not where the sandbox sees it."""
    attachment: str = Field(default="", repr=False)
    """What the tool needs from the bus, in base64."""
    registered: list[ToolSpec] = Field(default_factory=list)
    """The spec of the tool, unless that is built in."""


Target = tuple[str, int]


class Grant(BaseModel):
    """The answer to a sandbox that wants to reach a host."""

    op: Literal["grant"] = "grant"
    name: str = ""
    target: Target
    refusal: str
    private: bool
    """It may have an address that is not on the internet."""


class Interrupt(BaseModel):
    op: Literal["interrupt"] = "interrupt"
    name: str
    claim: int


class StopCommand(BaseModel):
    """End the terminal's command, if one has come back as still running."""

    op: Literal["stop_command"] = "stop_command"
    name: str
    sandbox_id: str


class Unlock(BaseModel):
    """Start what a portal needs, and let it be dialled from now on."""

    op: Literal["unlock"] = "unlock"
    name: str
    sandbox_id: str
    destination: Destination


class Connect(BaseModel):
    """After its reply, this whole socket is a connection into the sandbox."""

    op: Literal["connect"] = "connect"
    tenant: str
    dial: Dial


class Leave(BaseModel):
    """End the sandboxes that are not to outlive this worker."""

    op: Literal["leave"] = "leave"


class Report(Observation):
    """An observation whose images are not in the object store yet."""

    pictures: list[str] = Field(default_factory=list, repr=False)
    """The bytes of each of `images`, in base64."""

    def observation(self) -> Observation:
        return Observation(**{name: getattr(self, name) for name in Observation.model_fields})


class Discard(BaseModel):
    """End every sandbox of a conversation, whatever it is doing."""

    op: Literal["discard"] = "discard"
    name: str
    """Without that of a copy."""


Body = Open | Run | Grant | Interrupt | StopCommand | Unlock | Connect | Discard | Leave


class Request(BaseModel):
    id: int
    body: Annotated[Body, Field(discriminator="op")]


class Reply(BaseModel):
    id: int
    live: str | None = None
    """Output so far. The final reply is still to come."""
    wants: Target | None = None
    """So it is after this."""
    replaced: bool = False
    error: str | None = None
    sandbox_id: str | None = None
    image: str | None = None
    observation: Report | None = None
    exiting: bool = False


def supervisor_folder(data: Path) -> Path:
    folder = data / "runtime"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def sandbox_folder(data: Path, name: str) -> Path:
    return data / "runtime" / "sandboxes" / name


def data_folder_of(sandbox: Path) -> Path:
    """The reverse of `sandbox_folder`."""
    return sandbox.parent.parent.parent


@contextmanager
def socket_path(data: Path) -> Iterator[str]:
    """A short path to the socket. The real one may be past the 108 bytes that an address holds."""
    if not os.path.isdir("/proc/self/fd"):
        yield str(supervisor_folder(data) / "socket")
        return
    folder = os.open(supervisor_folder(data), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/socket"
    finally:
        os.close(folder)


def unknown(action_id: str, why: str) -> Report:
    note = (
        f"The outcome is unknown: {why}. The action may have run, in whole or in part, or may "
        "still be running. It was not started again. Check its effects before you repeat it."
    )
    return Report(action_id=action_id, outcome="unknown", notes=[note])
