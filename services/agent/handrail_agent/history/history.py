"""The conversation as the model sees it: its steps, and the notes between them. It does no I/O.

- A step is a reply with the result of each of its calls. Nothing ever comes between those.
- A message stands after every reply that was made without it, so the model is never shown as
  having ignored something that it could not have seen.
- Entries are only added at the end, until a condensation takes some from the start.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from handrail_agent.history import triggers
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.fold import hooks, timeline
from handrail_schemas.fold.rules.user import ANNOUNCED_SETTINGS
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.policy.secrets import REPO_TOKEN
from handrail_schemas.tools import PlanItem, RunHooksTool, plan_in


@dataclass(frozen=True, slots=True)
class HookResult:
    """The result of the hooks that ran between two steps."""

    moment: p.Moment
    ruling: p.Ruling


@dataclass(frozen=True, slots=True)
class UserToolCall:
    """A tool call that a person made in the agent's place, with its result."""

    by: str
    call: p.Call
    result: p.Observation


_Notice = p.Nudge | p.Secret | p.Restored | p.Placed | p.Release | p.Created | p.EventsLost
NoteSource = p.UserMessage | p.Guide | p.Observation | _Notice | HookResult | UserToolCall
"""What a note reports. `Created` means changed settings, and `Observation` a failed check."""


@dataclass(frozen=True, slots=True)
class ModelHistoryNote:
    """Something that the model is told between steps, such as a user's message or a skill."""

    number: int
    source: NoteSource


@dataclass(frozen=True, slots=True)
class ModelHistoryStep:
    """A model's reply, with the result of each of its calls."""

    number: int
    reply: p.AgentMessage
    results: list[tuple[p.Call, p.Observation]]


HistoryEntry = ModelHistoryNote | ModelHistoryStep

# These texts appear in requests. Changing either would keep old requests from being rebuilt.
UNDONE = "The conversation was taken back to before this had a result."
EDITED = "The user changed the arguments first, to {}"


def requires_rebuild(event: Event) -> bool:
    """Whether the history must be rebuilt after this event, which is true of forks and rewinds."""
    inherits = event.kind == "created" and event.payload.get("heritage")
    return bool(inherits) or event.kind == "rewound"


class ModelHistoryBuilder:
    """Builds the list of steps and notes from a conversation's events."""

    def __init__(self, state: ConversationState) -> None:
        self._start(state)

    def _start(self, state: ConversationState) -> None:
        self.kept: list[ModelHistoryNote] = []
        """The notes that are kept word for word from the summarized part of the history."""
        self.entries: list[HistoryEntry] = []
        self.condensation = p.Condensation(number=0, trimmed=0)
        self.plan: list[PlanItem] = []
        """The plan as it was at the latest condensation."""
        self.task: ModelHistoryNote | None = None
        """The message that started the agent's latest run."""
        self.opening: ModelHistoryNote | None = None
        """The first message that started a run since the agent last called `finish`."""
        self._state = state
        self._numbers = count(1)
        self._unsent: list[list[ModelHistoryNote]] = []
        self._heard = 0
        self._open: tuple[p.AgentMessage | p.Routine | p.UserAction, list[ToolCallState]] | None = (
            None
        )
        self._meanwhile: list[ToolCallState] = []
        """A person's actions while the open step was suspended. They are shown after that step."""
        self._unchecked_numbers: list[int] = []
        self._loaded: set[str] = set()
        self._at_work = False

    @property
    def rules(self) -> list[str]:
        """The texts of the user's instructions that are part of the system prompt."""
        return [guide.text for guide in self._guides if guide.always]

    @property
    def unsent_notes(self) -> list[ModelHistoryNote]:
        """The notes that arrived after the request for the latest reply was built."""
        return [note for notes in self._unsent for note in notes]

    def on_event(self, event: Event) -> ModelHistoryStep | None:
        """Applies a non-void event right after it was folded. Returns the step it ends, if any."""
        state, payload = self._state, content(event)
        if state.inbox.count > self._heard + len(self._unsent):
            source = payload if isinstance(payload, NoteSource) else settings_of(state)
            self._unsent.append([note := ModelHistoryNote(next(self._numbers), source)])
            self._trigger(self._unsent[-1])
            if isinstance(source, p.UserMessage) and not self._at_work:
                self.task, self.opening, self._at_work = note, self.opening or note, True
        match payload:
            case p.Guidance():
                for notes in self._unsent:
                    self._trigger(notes)
            case p.AgentMessage():
                newly_heard = max(0, payload.heard - self._heard)
                self._heard += newly_heard
                self.entries += [note for notes in self._unsent[:newly_heard] for note in notes]
                del self._unsent[:newly_heard]
                self._open = payload, state.actions
            case p.Routine() if (
                not state.suspended_actions
            ):  # Hooks on a call report in that call's result.
                self._open = payload, state.actions
                self._unchecked_numbers = [number for number, _ in state.inbox.unchecked]
            case p.UserAction() if state.suspended_model_step:
                self._meanwhile += state.actions
            case p.UserAction():
                self._open = payload, state.actions
            case p.Condensation():
                self._condense(payload)
        self._at_work &= state.phase != "finished"
        if state.phase == "finished" and isinstance(payload, p.Observation):
            self.opening = None
        return self._close() if self._open and not state.actions else None

    def rebuild(self, generations: Sequence[timeline.Generation]) -> None:
        """Rebuilds the history from a fork's inherited events and those that no rewind undid.

        The last generation must be all that the state has folded.
        """
        present, told, passed = self._state, None, timeline.passed_at_breaks(generations)
        self._start(present)
        for state, event in timeline.replay_visible_events(generations):
            self._state = state
            if event is None:
                told = self._end_segment(next(passed))
            elif told:
                self._start_segment(*told)
                told = None
            else:
                self.on_event(event)
        self._state = present

    def _end_segment(self, passed: Sequence[int]) -> tuple[p.Created, set[str]]:
        """Ends the history at a fork or rewind. Returns the settings and secrets as of that point.

        A message that hooks have not checked yet is kept only if its number is in `passed`.
        """
        state = self._state
        if self._open and not isinstance(self._open[0], p.Routine):
            self._close()
        unchecked_messages = {number for number, _ in state.inbox.unchecked} - set(passed)
        for number, notes in enumerate(self._unsent, self._heard + 1):
            if number not in unchecked_messages:
                self.entries += notes
            elif self.task is notes[0]:
                self.task, self._at_work = None, False
        self._open, self._unsent = None, []
        return settings_of(state), set(state.secrets.by_name)

    def _start_segment(self, settings: p.Created, secrets: set[str]) -> None:
        """Adds a note for the settings and each secret that changed across a fork or rewind."""
        state, now = self._state, settings_of(self._state)
        new_notes: list[NoteSource] = []
        if any(getattr(settings, name) != getattr(now, name) for name in ANNOUNCED_SETTINGS):
            new_notes.append(now)
        for name in sorted((secrets ^ state.secrets.by_name.keys()) - {REPO_TOKEN}):
            new_notes.append(state.secrets.by_name.get(name) or p.Secret(name=name))
        self.entries += [ModelHistoryNote(next(self._numbers), source) for source in new_notes]
        self._heard = state.inbox.count

    def split(self, step: int) -> tuple[list[HistoryEntry], list[HistoryEntry]]:
        """Returns the entries up to and including `step`, and the entries after it."""
        steps = (
            at
            for at, e in enumerate(self.entries, 1)
            if isinstance(e, ModelHistoryStep) and e.number <= step
        )
        at = max(steps, default=0)
        return self.entries[:at], self.entries[at:]

    def _close(self) -> ModelHistoryStep | None:
        assert self._open
        (cause, actions), self._open = self._open, None
        results = list(map(_as_seen, actions))
        if isinstance(cause, p.UserAction):
            self.entries.append(
                ModelHistoryNote(next(self._numbers), UserToolCall(cause.by, *results[0]))
            )
            return None
        if isinstance(cause, p.Routine):
            self._after(cause, results[0][1])
            return None
        self.entries.append(step := ModelHistoryStep(self._state.steps, cause, results))
        done = [call for call, result in results if result.outcome == "done"]
        workspace = settings_of(self._state).workspace
        by_path = triggers.by_path(self._unloaded(), done, workspace)
        self.entries += self._load(triggers.by_name(self._guides, done) + by_path)
        for action in self._meanwhile:
            self.entries.append(
                ModelHistoryNote(
                    next(self._numbers), UserToolCall(str(action.by), *_as_seen(action))
                )
            )
        self._meanwhile = []
        return step

    def _after(self, routine: p.Routine, result: p.Observation) -> None:
        moment = routine.moment
        if moment == "check" and (result.outcome, result.exit_code) != ("done", 0):
            self.entries.append(ModelHistoryNote(next(self._numbers), result))
        if (
            routine.call.tool != RunHooksTool.name
            or self._state.system_actions.attempts
            or moment == "SessionEnd"
        ):
            return
        ruling = hooks.ruling_of(moment, result)
        if ruling.decision == "pass" and not ruling.context:
            return
        note = ModelHistoryNote(next(self._numbers), HookResult(moment, ruling))
        if moment != "UserPromptSubmit":
            self.entries.append(note)
        elif (number := self._unchecked_numbers[0]) in self._state.inbox.withheld:
            self._withhold(self._unsent[number - self._heard - 1], note)
        elif ruling.decision == "pass":
            self._unsent[number - self._heard - 1].append(note)

    def _withhold(self, notes: list[ModelHistoryNote], replacement: ModelHistoryNote) -> None:
        if self.task is notes[0]:
            self.task, self._at_work = None, False
        if self.opening is notes[0]:
            self.opening = None
        self._loaded -= {note.source.source for note in notes if isinstance(note.source, p.Guide)}
        notes[:] = [replacement]

    def _trigger(self, notes: list[ModelHistoryNote]) -> None:
        if isinstance(message := notes[0].source, p.UserMessage):
            notes += self._load(triggers.by_command(self._guides, message.text))
            notes += self._load(triggers.by_words(self._unloaded(), message.text))

    @property
    def _guides(self) -> list[p.Guide]:
        return self._state.guidance.guides if self._state.guidance else []

    def _unloaded(self) -> list[p.Guide]:
        return [g for g in self._guides if not (g.always or g.command or g.source in self._loaded)]

    def _load(self, guides: list[p.Guide]) -> list[ModelHistoryNote]:
        once = {guide.source: guide for guide in guides}
        self._loaded |= once.keys()
        return [ModelHistoryNote(next(self._numbers), guide) for guide in once.values()]

    def _condense(self, condensation: p.Condensation) -> None:
        old, self.entries = self.split(condensation.summarized)
        kept = set(condensation.kept)
        self.kept = [
            e for e in (*self.kept, *old) if isinstance(e, ModelHistoryNote) and e.number in kept
        ]
        self.condensation, self.plan = condensation, plan_in(self._state.plan)
        sources = (
            e.source
            for e in (*self.kept, *self.entries, *self.unsent_notes)
            if isinstance(e, ModelHistoryNote)
        )
        self._loaded = {source.source for source in sources if isinstance(source, p.Guide)}


def _as_seen(action: ToolCallState) -> tuple[p.Call, p.Observation]:
    result = action.result or p.Observation(
        action_id=action.id, outcome="cancelled", notes=[UNDONE]
    )
    if action.original:
        edited = EDITED.format(json.dumps(action.call.arguments, ensure_ascii=False))
        result = result.model_copy(update={"notes": [edited, *result.notes]})
    return action.original or action.call, result
