"""The settings. A flag overrides the environment, then the file, then the default."""

from handrail._settings.loading import load
from handrail._settings.model import Settings

__all__ = ["Settings", "load"]
