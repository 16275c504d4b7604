"""Shortens the parts of a request that no cut between steps can remove. It does no I/O.

These are the system prompt, the plan, the task, and whatever stands after the latest step. If they
alone fill the window, every later request would fail too. The user's latest message is never
shortened: it is refused instead, and is shortened only once another message has followed it.
"""

from collections.abc import Callable

from handrail_agent.history.history import ModelHistoryBuilder, ModelHistoryUserMessageOrNotice
from handrail_agent.models.model import ModelEndpointWithLimitsAndPrices
from handrail_agent.prompt.builder import estimated_bytes
from handrail_agent.prompt.renderer import ModelPromptMessageRenderer
from handrail_schemas.events import payloads as p
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.tools import plan_in

# Shares of the bytes that a request may have, once the tools are taken off.
FULL, ROOMY, SYSTEM_PROMPT, PLAN = 0.95, 0.7, 0.4, 0.1
LEAST_SYSTEM_BYTES = 8000
"""Handrail's own part of the system prompt fits in this."""
NOTE_STAGES = ((2000, ROOMY), (200, FULL), (0, FULL))
"""Notes are shortened to so many characters, largest first, until the request fits that share."""


class SystemPromptAndPinnedNoteTruncator:
    """Chooses how far to shorten the system prompt, the plan and the pinned notes."""

    def __init__(
        self,
        state: ConversationState,
        history: ModelHistoryBuilder,
        model: ModelEndpointWithLimitsAndPrices,
    ) -> None:
        assert state.briefing
        self._state, self._briefing = state, state.briefing
        self._history, self._model = history, model

    def renderer(self, truncation: p.PromptTruncation) -> ModelPromptMessageRenderer:
        return ModelPromptMessageRenderer(
            self._briefing, self._model.target, truncation, self._history.rules
        )

    def choose(
        self, pinned: list[ModelHistoryUserMessageOrNotice], tool_bytes: int
    ) -> p.PromptTruncation:
        """Adds to the clipping that is in force, if the `pinned` notes leave no room to work."""
        room = self._model.bytes(self._model.limit) - tool_bytes
        before = self.renderer(self._history.condensation.clipping).clipping
        sizes = {note.number: estimated_bytes(self.renderer(before).entry(note)) for note in pinned}
        if (
            self._system_bytes(before) + self._plan_bytes(before) + sum(sizes.values())
            <= room * FULL
        ):
            return before

        truncation = before.model_copy(update={"limit": self._model.limit})
        limit = max(LEAST_SYSTEM_BYTES, room * SYSTEM_PROMPT)
        truncation = _fitted(truncation, "system_chars", self._system_bytes, limit)
        truncation = _fitted(truncation, "plan_chars", self._plan_bytes, max(1000, room * PLAN))
        fixed = self._system_bytes(truncation) + self._plan_bytes(truncation)

        user_messages = [
            note.number for note in pinned if isinstance(note.source, p.UserMessagePayload)
        ]
        latest = max(user_messages, default=0)
        notes, total = dict(truncation.notes), sum(sizes.values())
        for chars, share in NOTE_STAGES:
            for note in sorted(pinned, key=lambda note: -sizes[note.number]):
                if fixed + total <= room * share or note.number == latest:
                    continue
                alone = truncation.model_copy(update={"notes": {str(note.number): chars}})
                if (size := estimated_bytes(self.renderer(alone).entry(note))) < sizes[note.number]:
                    notes[str(note.number)] = chars
                    total, sizes[note.number] = total - sizes[note.number] + size, size
        return truncation.model_copy(update={"notes": notes})

    def _system_bytes(self, truncation: p.PromptTruncation) -> int:
        return estimated_bytes([self.renderer(truncation).start(condensed=True)[0]])

    def _plan_bytes(self, truncation: p.PromptTruncation) -> int:
        plan = plan_in(self._state.plan)
        return estimated_bytes([self.renderer(truncation).summary(self._state.steps, "", plan)])


def _fitted(
    truncation: p.PromptTruncation,
    field: str,
    size: Callable[[p.PromptTruncation], int],
    limit: float,
) -> p.PromptTruncation:
    """Lowers the character limit in `field` until the text fits in `limit` bytes."""
    chars = int(limit)
    while size(truncation) > limit and chars > limit / 8:
        truncation = truncation.model_copy(update={field: chars})
        chars = int(chars * 0.8)
    return truncation
