"""Forks a conversation with changes that depend on the settings at the fork's point."""

from collections.abc import Callable
from typing import Any

from handrail_core.api import ConversationStoreProtocol
from handrail_core.history import inherited_history
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.timeline import ConversationStateAtEvent


async def fork_with_changes(
    source: ConversationStoreProtocol,
    conversation: str,
    at: str | None,
    changes_for: Callable[[ConversationState], dict[str, Any]],
) -> tuple[str, ConversationStateAtEvent]:
    """Fork at the point `at`, and return the fork's id and that point.

    `changes_for` gets the state whose settings the fork inherits, and returns the ones to change.
    """
    point = await inherited_history.find_point(source, conversation, at)
    # A fork without a point also gets the file changes that came after the last checkpoint.
    fork = await source.fork(conversation, at and point.name, changes_for(point.settings_state))
    return fork, point
