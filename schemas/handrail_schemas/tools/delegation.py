"""The tools for sub-agents."""

# The base class declares the mappings below as read-only class variables.
# ruff: noqa: RUF012

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import Name
from handrail_schemas.tools.base import FixedToolRisk, Tool, ToolCallDisplayOptions, Word, built_in


class SubagentTaskSpec(LazyPydanticModel):
    model_config = ConfigDict(frozen=True)

    task: Annotated[str, Field(min_length=1)]
    """All that it needs to know, and what to report. It sees nothing of this conversation."""
    agent: Word = "general"
    """Its type."""
    workspace: Literal["shared", "copy"] = "shared"
    """With copy, its changes stay apart and come back as a diff."""
    timeout: Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)] = limits.CHILD_SECONDS
    """In seconds."""


@built_in(position=110)
class DelegateTool(Tool):
    """Have up to {CHILDREN} sub-agents work side by side, and wait for their reports.

    Use it for independent parts of a large task, or for a wide search whose details you do not
    need. They spend your budget. Give a copy to any that would edit the same files as another.
    """

    name = "delegate"
    sandboxed = False
    fixed_risk = FixedToolRisk("LOW", "delegate", "each action of a sub-agent is judged by itself")
    agent_type_aliases = ("task", "agent")
    hook_names = {"delegate": ("Task", "Agent")}
    argument_synonyms = {"task": ("prompt",), "agent": ("agent_type", "subagent_type")}

    tasks: Annotated[list[SubagentTaskSpec], Field(min_length=1, max_length=limits.CHILDREN)]


@built_in(position=120)
class ApplySubagentChangesTool(Tool):
    """Apply to your workspace the diff of a sub-agent that worked on a copy: all of it, or none."""

    name = "take_changes"
    display = ToolCallDisplayOptions(("conversation",))
    fixed_risk = FixedToolRisk("MEDIUM", "take-changes", "it changes files in the workspace")
    runs_code = False

    conversation: Name
    """The sub-agent's id."""
