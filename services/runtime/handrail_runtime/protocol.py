"""The messages between workers and the supervisor, which are JSON lines on a Unix socket.

A supervisor of the previous release may still be running when a new worker starts, so fields and
`op` values must keep their names.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import (
    HookCommandDefinition,
    McpOrUserToolSpec,
    ModelReplyToolCallRecord,
    ObservationPayload,
    SandboxPortalDestination,
)
from handrail_schemas.rpc.tunnels import TunnelOpenRequest
from handrail_workspace.masking.masker import SecretToMask

LINE_BYTES = 2 * limits.EVENT_BYTES
GREETING = b"handrail-supervisor 2\n"
EARLIER_GREETINGS = (b"handrail-supervisor 1\n",)
"""A supervisor outlives its workers, so one of an earlier release may outlive an upgrade."""
CLOSED = "The sandbox has ended. Open this again from the console."
OWN_PROCESSES = "processes"
"""The file that lists a sandbox's shells, outermost first. Any other process is a job."""


class SandboxOperationError(HandrailError):
    """A sandbox or the supervisor could not be started or used."""

    code = "sandbox"


class SandboxResourceLimits(LazyPydanticModel):
    """The limits on a sandbox's lifetime and resources."""

    keep: bool
    """Whether the sandbox stays after its worker has gone."""
    idle_seconds: float = limits.SANDBOX_IDLE_SECONDS
    seconds: float = limits.SANDBOX_SECONDS
    memory_bytes: int = limits.SANDBOX_MEMORY_BYTES
    disk_bytes: int = limits.SANDBOX_DISK_BYTES
    processes: int = limits.SANDBOX_PROCESSES
    cpus: float = limits.SANDBOX_CPUS
    since: float = 0
    """Files that were written after this time count towards the disk limit."""


class OpenSandboxRequest(LazyPydanticModel):
    """Asks for the id of a conversation's sandbox. With a plan, starts one if there is none."""

    op: Literal["open"] = "open"
    name: str
    mark: str | None = None
    """A sandbox whose mount policy has another digest is ended first."""
    plan: SandboxLaunchPlan | None = None
    terms: SandboxResourceLimits


class RunActionRequest(LazyPydanticModel):
    """Asks for a claimed action's result. The action starts only if it cannot have run before."""

    op: Literal["run"] = "run"
    name: str
    sandbox_id: str | None
    claim: int
    """The claim's sequence number. A sandbox refuses a claim older than the last that it saw."""
    call: ModelReplyToolCallRecord
    interrupted: bool = False
    bound: dict[str, str] = Field(default_factory=dict, repr=False)
    """The secrets that the command gets."""
    masked: list[SecretToMask] = Field(default_factory=list, repr=False)
    folder: str = ""
    """The workspace's path on the host, if that differs from its path in the sandbox."""
    attachment: str = Field(default="", repr=False)
    """What the tool needs from the bus, in base64."""
    registered: list[McpOrUserToolSpec] = Field(default_factory=list)
    """The spec of the tool, unless that is built in."""


class HookRunRequest(LazyPydanticModel):
    """One hook to run, with its input and the names of the secrets that it gets."""

    hook: HookCommandDefinition
    event: dict[str, Any]
    """The JSON for the hook's stdin."""
    secrets: list[str]


JOBS = TypeAdapter(list[HookRunRequest])
"""Encodes the attachment of a `RunHooksSystemAction` call."""


HostAndPort = tuple[str, int]


class EgressDecision(LazyPydanticModel):
    """The answer to a sandbox that wants to reach a host."""

    op: Literal["grant"] = "grant"
    name: str = ""
    target: HostAndPort
    refusal: str
    private: bool
    """Whether the host may have a private address."""
    unlisted: bool = False
    """Whether the host was refused because it is not in `allow_hosts`."""


class InterruptActionRequest(LazyPydanticModel):
    """Interrupts the action with this claim."""

    op: Literal["interrupt"] = "interrupt"
    name: str
    claim: int


class StopCommandRequest(LazyPydanticModel):
    """Ends the terminal's command, if one was reported as still running."""

    op: Literal["stop_command"] = "stop_command"
    name: str
    sandbox_id: str


class EnableSandboxPortalRequest(LazyPydanticModel):
    """Starts the programs that a portal needs, and allows connections to it from now on."""

    op: Literal["unlock"] = "unlock"
    name: str
    sandbox_id: str
    destination: SandboxPortalDestination


class HostSupervisorPortalConnectRequest(LazyPydanticModel):
    """Connects to an open portal. After the reply, the socket carries only that connection."""

    op: Literal["connect"] = "connect"
    tenant: str
    dial: TunnelOpenRequest


class EndSandboxesOnWorkerExitNotification(LazyPydanticModel):
    """Says that a worker is exiting, and ends the sandboxes that are not to outlive it."""

    op: Literal["leave"] = "leave"


class ObservationWithInlineImages(ObservationPayload):
    """An observation whose images are not in the object store yet."""

    pictures: list[str] = Field(default_factory=list, repr=False)
    """The bytes of each of `images`, in base64."""

    def observation(self) -> ObservationPayload:
        return ObservationPayload(
            **{name: getattr(self, name) for name in ObservationPayload.model_fields}
        )


class DiscardSandboxesRequest(LazyPydanticModel):
    """Ends every sandbox of a conversation, whatever it is doing."""

    op: Literal["discard"] = "discard"
    name: str
    """The sandbox's name, without the id of a copy."""


RequestBody = (
    OpenSandboxRequest
    | RunActionRequest
    | EgressDecision
    | InterruptActionRequest
    | StopCommandRequest
    | EnableSandboxPortalRequest
    | HostSupervisorPortalConnectRequest
    | DiscardSandboxesRequest
    | EndSandboxesOnWorkerExitNotification
)


class HostSupervisorRequest(LazyPydanticModel):
    """One line from a worker. The replies to it carry the same `id`."""

    id: int
    body: Annotated[RequestBody, Field(discriminator="op")]


class HostSupervisorReply(LazyPydanticModel):
    """One line from the supervisor. A request gets one final reply, and may get others first."""

    id: int
    live: str | None = None
    """Output so far. The final reply is still to come."""
    wants: HostAndPort | None = None
    """The sandbox asks to reach this host. The final reply comes later."""
    replaced: bool = False
    error: str | None = None
    sandbox_id: str | None = None
    image: str | None = None
    observation: ObservationWithInlineImages | None = None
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
    """Yield a short path to the socket. The real path may exceed an address's 108 bytes."""
    if not os.path.isdir("/proc/self/fd"):
        yield str(supervisor_folder(data) / "socket")
        return
    folder = os.open(supervisor_folder(data), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/socket"
    finally:
        os.close(folder)


def unknown_outcome(action_id: str, why: str) -> ObservationWithInlineImages:
    note = (
        f"The outcome is unknown: {why}. The action may have run, in whole or in part, or may "
        "still be running. It was not started again. Check its effects before you repeat it."
    )
    return ObservationWithInlineImages(action_id=action_id, outcome="unknown", notes=[note])
