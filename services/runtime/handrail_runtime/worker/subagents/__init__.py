"""The `delegate` tool. A sub-agent is an ordinary conversation whose user is its parent."""

from handrail_runtime.worker.subagents.delegator import SubagentDelegator

__all__ = ["SubagentDelegator"]
