"""Handrail: a self-hosted platform for coding agents.

The names in `__all__`, and those of `handrail.testing` and `handrail.evaluation`, are the public
Python API. Every other module, and every `handrail_*` package, is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from handrail_schemas import __version__

if TYPE_CHECKING:
    from handrail._backends.tools.functions import risk
    from handrail._sdk.agent import Agent
    from handrail._sdk.archive import Archive, AsyncArchive
    from handrail._sdk.conversation import AsyncConversation
    from handrail._sdk.observer import Observer
    from handrail._sdk.sync import Conversation
    from handrail_schemas.config.condenser import Condensing, Cut
    from handrail_schemas.config.router import Routing
    from handrail_schemas.errors import HandrailError
    from handrail_schemas.events.envelope import Event
    from handrail_schemas.fold.summary import Summary

__all__ = [
    "Agent",
    "Archive",
    "AsyncArchive",
    "AsyncConversation",
    "Condensing",
    "Conversation",
    "Cut",
    "Event",
    "HandrailError",
    "Observer",
    "Routing",
    "Summary",
    "__version__",
    "risk",
]

# Each export is imported at first use, so that `handrail --help` starts quickly.
_LAZY_EXPORTS = {
    "Agent": "handrail._sdk.agent",
    "Archive": "handrail._sdk.archive",
    "AsyncArchive": "handrail._sdk.archive",
    "AsyncConversation": "handrail._sdk.conversation",
    "Conversation": "handrail._sdk.sync",
    "Observer": "handrail._sdk.observer",
    "Condensing": "handrail_schemas.config.condenser",
    "Cut": "handrail_schemas.config.condenser",
    "Routing": "handrail_schemas.config.router",
    "Event": "handrail_schemas.events.envelope",
    "HandrailError": "handrail_schemas.errors",
    "Summary": "handrail_schemas.fold.summary",
    "risk": "handrail._backends.tools.functions",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
