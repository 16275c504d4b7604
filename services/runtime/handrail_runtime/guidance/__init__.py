"""What a project and its user have written for agents: instructions, skills and agent types."""

from handrail_runtime.guidance.agent_types import built_in

__all__ = ["built_in"]
