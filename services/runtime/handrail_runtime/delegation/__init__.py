"""The `delegate` tool. A sub-agent is a conversation like any other, whose user is its parent."""

from handrail_runtime.delegation.parent import Parent

__all__ = ["Parent"]
