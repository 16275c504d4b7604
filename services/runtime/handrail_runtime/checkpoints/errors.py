"""The ways in which recording or reading a checkpoint fails."""

from handrail_schemas.errors import HandrailError


class CheckpointError(HandrailError):
    code = "checkpoint"


class GitFailed(CheckpointError):
    pass


class DiskFull(CheckpointError):
    pass
