"""The error that tells the model why a tool call did not work."""


class ToolExecutionError(Exception):
    """The call did not work, for a reason that the model can read."""
