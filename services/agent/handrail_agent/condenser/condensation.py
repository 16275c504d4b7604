"""One condensation: what a strategy is given, and the guarantees that hold for any strategy.

- A cut falls between steps, so a reply and its results stay or go together.
- The system prompt with its rules, the task, the user's latest message and the plan stay word for
  word. So do other messages and guides, the newest first, as far as their share of the room goes.
- If what must stay leaves no room, it is shortened, except for the user's latest message.
- The request ends up smaller and within the limit, or the run stops and says why.
"""

import json
from itertools import takewhile

from pydantic_core import to_json

from handrail_agent.condenser.prompt_truncator import SystemPromptAndPinnedNoteTruncator
from handrail_agent.history.history import (
    HistoryEntry,
    ModelHistoryBuilder,
    ModelHistoryStep,
    ModelHistoryUserMessageOrNotice,
    UserToolCall,
)
from handrail_agent.models.model import ModelEndpointWithLimitsAndPrices
from handrail_agent.prompt.briefing import fill, prompt
from handrail_agent.prompt.builder import estimated_bytes
from handrail_schemas.config.condenser import Condensing, Cut, Write
from handrail_schemas.errors import HandrailError
from handrail_schemas.events import payloads as p
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.tools import plan_in
from handrail_schemas.tools.results import render, shorten

# Shares of the room that the system prompt, the tools and the task leave.
LATEST_WORK, KEPT, SUMMARY, TARGET = 1 / 4, 1 / 4, 1 / 6, 0.6
OPENING = 1 / 2
SUMMARY_BYTES = 12_000
LEAST_ENTRY_CHARS, MOST_ENTRY_CHARS = 240, 4000


class ContextOverflowError(HandrailError):
    """The request cannot be made to fit in the model's context window."""

    code = "context"


class HistoryCondenser(Condensing):
    """Measures a history for a strategy, and turns the strategy's cut into an event."""

    def __init__(
        self,
        state: ConversationState,
        history: ModelHistoryBuilder,
        model: ModelEndpointWithLimitsAndPrices,
        write: Write,
    ) -> None:
        assert state.briefing
        super().__init__(state, history, model, write)
        self._history, self._model, self._plan = history, model, plan_in(state.plan)
        user_messages = [
            n for n in self._notes(history.entries) if isinstance(n.source, p.UserMessagePayload)
        ]
        self._required = {note.number for note in (history.task, *user_messages[-1:]) if note}
        self._first_message_number = user_messages[0].number if user_messages else 0
        required = [note for note in self._notes(history.entries) if note.number in self._required]
        truncator = SystemPromptAndPinnedNoteTruncator(state, history, model)
        tools = truncator.renderer(p.PromptTruncation()).start(condensed=True)[1]
        tool_bytes = 0 if model.target.dialect.text else len(to_json(tools))
        trailing = takewhile(
            lambda entry: isinstance(entry, ModelHistoryUserMessageOrNotice),
            reversed(history.entries),
        )
        pinned = {
            n.number: n
            for n in (*required, *trailing, *history.unsent_notes)
            if isinstance(n, ModelHistoryUserMessageOrNotice)
        }
        self._truncation = truncator.choose(list(pinned.values()), tool_bytes)
        self._renderer = truncator.renderer(self._truncation)
        self._fixed = estimated_bytes([self._renderer.start(condensed=True)[0]]) + tool_bytes
        taken = self._fixed + self._weigh([*required, *history.unsent_notes])
        taken += estimated_bytes([self._renderer.summary(state.steps, "", self._plan)])
        self._room = model.bytes(model.limit) - taken
        if self._room <= 0:
            raise ContextOverflowError(
                "The latest message, with the instructions and the tools, takes about "
                f"{model.tokens(taken):,} tokens, and {model.name} has room for {model.limit:,}. "
                "Put its text in a file in the workspace and send a shorter message, or resume "
                "with a larger --context-window or model."
            )
        # The message that started this run may only answer a question about the real task.
        for note in self._notes(history.entries):
            size = self._weigh([note]) if note is history.opening else self._room
            if note.number not in self._required and size <= self._room * OPENING:
                self._required.add(note.number)
                self._room, taken = self._room - size, taken + size

        self._steps = [
            entry.number for entry in history.entries if isinstance(entry, ModelHistoryStep)
        ]
        self.last = max(self._steps, default=self._before.summarized)
        self.target = model.tokens(int(taken + self._room * TARGET))
        self.old = self._last_old_step()

    def tokens_after(self, cut: Cut) -> int:
        cut = self._normalized(cut)
        rest = self._history.split(cut.summarized)[1]
        size = self._weigh(
            [*self._kept(cut.summarized), *rest, *self._history.unsent_notes], cut.trimmed
        )
        if cut.summarized:
            size += estimated_bytes(
                [self._renderer.summary(cut.summarized, cut.summary, self._plan)]
            )
        return self._model.tokens(self._fixed + size)

    def transcript(self, through: int, chars: int = 1_000_000) -> str:
        entries = self._history.split(through)[0]
        shown = entries[-max(1, chars // (2 * LEAST_ENTRY_CHARS)) :]
        each = min(MOST_ENTRY_CHARS, chars // max(1, 2 * len(shown)))
        lost = ["(Earlier steps do not fit here.)"] if len(shown) < len(entries) else []
        return "\n\n".join(lost + [self._transcript_entry(entry, each) for entry in shown])

    async def summarize(self, through: int) -> str:

        def asked(size: int) -> str:
            notes = {n.number: n for n in (self._history.opening, self._history.task) if n}
            task = "\n\n".join(self._renderer.words(note.source) for note in notes.values())
            head = f"# The task\n{shorten(task, size // 8)}\n\n"
            head += f"# Earlier notes\n{shorten(self.summary, size // 4) or '(none)'}\n\n# Steps\n"
            chars = size - len(head.encode())
            while len((steps := self.transcript(through, chars)).encode()) > size and chars > 1000:
                chars //= 2
            return head + steps

        written = await self._write(fill(prompt("summary"), words=self._summary_bytes // 10), asked)
        return written.strip() or self.summary

    def event(self, cut: Cut, tokens: int, strategy: str) -> p.HistoryCondensationPayload:
        """Returns the event that records `cut`, or raises if the request still does not fit."""
        cut = self._normalized(cut)
        if (after := self.tokens_after(cut)) > self.limit:
            raise ContextOverflowError(
                f"The condenser {strategy} left about {after:,} tokens of {tokens:,}, and "
                f"{self._model.name} has room for {self.limit:,}. Resume with a larger "
                "--context-window or model."
            )
        return p.HistoryCondensationPayload(
            number=self._number,
            trimmed=cut.trimmed,
            summarized=cut.summarized,
            summary=cut.summary,
            kept=[note.number for note in self._kept(cut.summarized)],
            clipping=self._truncation,
            strategy=strategy,
            tokens_before=tokens,
            tokens_after=after,
        )

    @property
    def _summary_bytes(self) -> int:
        return min(SUMMARY_BYTES, int(self._room * SUMMARY))

    def _normalized(self, cut: Cut) -> Cut:
        """Keeps a cut between the previous cut and the latest step, and limits its summary."""
        summarized = min(self.last, max(cut.summarized, self._before.summarized))
        trimmed = min(self.last, max(cut.trimmed, self._before.trimmed, summarized))
        summary = well_formed(cut.summary or self.summary)
        chars = self._summary_bytes * len(summary) // max(1, len(to_json(summary)))
        return Cut(trimmed=trimmed, summarized=summarized, summary=shorten(summary, chars))

    def _last_old_step(self) -> int:
        """Finds where the latest work begins. The very latest step is allowed a larger share."""
        used = 0
        for entry in reversed(self._history.entries):
            required = (
                isinstance(entry, ModelHistoryUserMessageOrNotice)
                and entry.number in self._required
            )
            used += 0 if required else self._weigh([entry], self._before.trimmed)
            if isinstance(entry, ModelHistoryStep):
                share = 1 - KEPT - SUMMARY if entry.number == self.last else LATEST_WORK
                if used > self._room * share:
                    return entry.number
                if entry.number == self._steps[0]:
                    return entry.number  # Every step fits, so the earlier notes are too large.
        return self._before.summarized

    def _kept(self, summarized: int) -> list[ModelHistoryUserMessageOrNotice]:
        notes = self._notes(self._history.split(summarized)[0])
        kept, room, sources = set(self._required), self._room * KEPT, []
        for note in sorted(
            notes, key=lambda n: (n.number != self._first_message_number, -n.number)
        ):
            transient = isinstance(
                note.source, p.StuckAgentReminderPayload | p.ObservationPayload | UserToolCall
            )
            skip = transient or note.source in sources
            if not skip and note.number not in kept and (size := self._weigh([note])) <= room:
                kept.add(note.number)
                sources.append(note.source)
                room -= size
        return [note for note in notes if note.number in kept]

    def _notes(self, entries: list[HistoryEntry]) -> list[ModelHistoryUserMessageOrNotice]:
        return [
            *self._history.kept,
            *(entry for entry in entries if isinstance(entry, ModelHistoryUserMessageOrNotice)),
        ]

    def _weigh(self, entries: list[HistoryEntry], trimmed: int = 0) -> int:
        # Call ids left from an earlier rendering would count as duplicates and change the size.
        renderer = self._renderer.reset_call_ids()
        return sum(estimated_bytes(renderer.entry(entry, trimmed)) for entry in entries)

    def _transcript_entry(self, entry: HistoryEntry, chars: int) -> str:
        if isinstance(entry, ModelHistoryUserMessageOrNotice):
            speaker = "User" if isinstance(entry.source, p.UserMessagePayload) else "System"
            return f"## {speaker}\n{shorten(self._renderer.words(entry.source), 2 * chars)}"
        calls = [
            f"{c.tool} {json.dumps(c.arguments, ensure_ascii=False)}" for c, _ in entry.results
        ]
        reply = shorten("\n".join([entry.reply.text, *calls]).strip(), chars)
        results = shorten("\n".join(render(result) for _, result in entry.results), chars)
        text = f"## Step {entry.number}\n{reply}"
        return f"{text}\nResult:\n{results}" if results else text
