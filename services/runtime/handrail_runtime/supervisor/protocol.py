"""What workers and the supervisor say to each other: JSON lines on a Unix socket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from handrail_runtime.sandboxes.plan import Plan
from handrail_schemas.errors import HandrailError
from handrail_schemas.limits import EVENT_BYTES
from handrail_schemas.payloads import Call, Observation

LINE_BYTES = 2 * EVENT_BYTES
GREETING = b"handrail-supervisor 1\n"


class SandboxFailed(HandrailError):
    code = "sandbox"


class Terms(BaseModel):
    """When a sandbox is to end."""

    keep: bool
    """Not as soon as its worker has gone."""
    idle_seconds: float


class Open(BaseModel):
    """Give the id of the conversation's sandbox. With a plan, start one if there is none."""

    op: Literal["open"] = "open"
    name: str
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


class Interrupt(BaseModel):
    op: Literal["interrupt"] = "interrupt"
    name: str
    claim: int


class Leave(BaseModel):
    """End the sandboxes that are not to outlive this worker."""

    op: Literal["leave"] = "leave"


class Request(BaseModel):
    id: int
    body: Annotated[Open | Run | Interrupt | Leave, Field(discriminator="op")]


class Reply(BaseModel):
    id: int
    live: str | None = None
    """Output so far. The final reply is still to come."""
    error: str | None = None
    sandbox_id: str | None = None
    observation: Observation | None = None
    exiting: bool = False


def supervisor_folder(data: Path) -> Path:
    folder = data / "runtime"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def sandbox_folder(data: Path, name: str) -> Path:
    return data / "runtime" / "sandboxes" / name


@contextmanager
def socket_path(data: Path) -> Iterator[str]:
    """A short path to the socket. The real one may be past the 108 bytes that an address holds."""
    folder = os.open(supervisor_folder(data), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/socket"
    finally:
        os.close(folder)


def unknown(action_id: str, why: str) -> Observation:
    note = (
        f"The outcome is unknown: {why}. The action may have run, in whole or in part, or may "
        "still be running. It was not started again. Check its effects before you repeat it."
    )
    return Observation(action_id=action_id, outcome="unknown", notes=[note])
