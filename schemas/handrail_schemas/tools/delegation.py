"""The tools for sub-agents."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from handrail_schemas import limits
from handrail_schemas.events.payloads import Name
from handrail_schemas.tools.base import Tool, Word


class Errand(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    task: Annotated[str, Field(min_length=1)]
    """All that it needs to know, and what to report. It sees nothing of this conversation."""
    agent: Word = "general"
    """Its type."""
    workspace: Literal["shared", "copy"] = "shared"
    """With copy, its changes stay apart and come back as a diff."""
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] = limits.CHILD_SECONDS
    """In seconds."""


class Delegate(Tool):
    """Have up to {CHILDREN} sub-agents work side by side, and wait for their reports.

    Use it for independent parts of a large task, or for a wide search whose details you do not
    need. They spend your budget. Give a copy to any that would edit the same files as another.
    """

    name = "delegate"
    sandboxed = False

    tasks: Annotated[list[Errand], Field(min_length=1, max_length=limits.CHILDREN)]


class TakeChanges(Tool):
    """Apply to your workspace the diff of a sub-agent that worked on a copy: all of it, or none."""

    name = "take_changes"

    conversation: Name
    """The sub-agent's id."""
