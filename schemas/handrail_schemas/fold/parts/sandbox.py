"""The part of the state that tracks where actions run."""

from dataclasses import dataclass


@dataclass(slots=True)
class LastUsedSandboxAndHost:
    """The sandbox and the host that the conversation last used."""

    id: str | None = None
    is_new: bool = False
    """Whether the sandbox has replaced another, and has run none of the model's calls yet."""
    host: str | None = None
    """The host that last had the sandbox or the workspace."""
    last_started: str | None = None
    """The id of the action that was claimed last."""
