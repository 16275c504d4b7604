"""The ways in which recording or reading a checkpoint fails."""

from handrail_schemas.errors import HandrailError


class CheckpointError(HandrailError):
    """A checkpoint could not be recorded or read."""

    code = "checkpoint"


class GitCommandFailedError(CheckpointError):
    """A git process of the checkpoint store failed, was stopped, or timed out."""


class CheckpointDiskFullError(CheckpointError):
    """The disk of the data folder has too little room for a checkpoint."""
