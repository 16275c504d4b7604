"""The interface of a condenser strategy, which is a function that chooses what to leave out."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from handrail_schemas.events.payloads import HistoryCondensationPayload
from handrail_schemas.fold.state import ConversationState

Write = Callable[[str, Callable[[int], str]], Awaitable[str]]
"""Calls a model with a system prompt, and a function that builds a message within a byte limit."""


@dataclass(frozen=True, kw_only=True)
class Cut:
    """What a strategy chooses. Steps are counted from 1, and an earlier cut is never undone."""

    trimmed: int = 0
    """Up to this step, bulky results are left out."""
    summarized: int = 0
    """Up to this step, the history is replaced by `summary`."""
    summary: str = ""


class _HistoryCondensationRecordProtocol(Protocol):
    condensation: HistoryCondensationPayload
    """The latest condensation."""


class _TokenLimitProtocol(Protocol):
    @property
    def limit(self) -> int: ...


class Condensing:
    """A conversation whose next request is too large, as a condenser strategy sees it.

    Sizes depend on how a prompt is rendered, so the agent service measures them in a subclass.
    """

    last: int
    """The number of the latest step."""
    old: int
    """The last step that is old enough to cut. The latest work comes after it."""
    target: int
    """A request size, in tokens, that leaves room for further steps."""

    def __init__(
        self,
        state: ConversationState,
        history: _HistoryCondensationRecordProtocol,
        model: _TokenLimitProtocol,
        write: Write,
    ) -> None:
        self._number = state.condensations + 1
        self._before, self._write = history.condensation, write
        self.summary = self._before.summary
        """The summary of the steps that earlier condensations removed."""
        self.limit = model.limit
        """The most tokens that a request may have."""

    @abstractmethod
    def tokens_after(self, cut: Cut) -> int:
        """Estimates how many tokens the request would have after `cut`."""

    @abstractmethod
    def transcript(self, through: int, chars: int = 1_000_000) -> str:
        """Returns the remaining steps up to `through` as text, in about `chars` characters."""

    @abstractmethod
    async def summarize(self, through: int) -> str:
        """Asks a model to merge the steps up to `through` into the existing summary."""


Strategy = Callable[[Condensing], Cut | Awaitable[Cut]]
