"""The `delegate` tool. A sub-agent is an ordinary conversation whose user is its parent."""

from handrail_runtime.delegation.parent import Parent

__all__ = ["Parent"]
