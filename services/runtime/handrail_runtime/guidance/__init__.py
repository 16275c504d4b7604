"""Loads project instructions and configuration: skills, agent types, hooks and MCP servers."""

from handrail_runtime.guidance.agent_types import built_in
from handrail_runtime.guidance.bundles import bundles
from handrail_runtime.guidance.gathering import gather
from handrail_runtime.guidance.shelves import Shelves

__all__ = ["Shelves", "built_in", "bundles", "gather"]
