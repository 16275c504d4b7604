"""The `delegate` tool. A sub-agent is an ordinary conversation whose user is its parent."""

from handrail_runtime.worker.subagents.delegator import DelegateToolCallHandler

__all__ = ["DelegateToolCallHandler"]
