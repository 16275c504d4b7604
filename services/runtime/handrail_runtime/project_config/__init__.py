"""Loads project instructions and configuration: skills, agent types, hooks and MCP servers."""

from handrail_runtime.project_config.agent_types import built_in
from handrail_runtime.project_config.file_reader import InstructionFileReader
from handrail_runtime.project_config.loader import load_project_config
from handrail_runtime.project_config.skill_bundles import bundles

__all__ = ["InstructionFileReader", "built_in", "bundles", "load_project_config"]
