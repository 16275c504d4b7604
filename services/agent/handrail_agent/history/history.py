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
from handrail_schemas.tools import PlanItem, RunHooksSystemAction, plan_in


@dataclass(frozen=True, slots=True)
class HookDecisionHistoryEntry:
    """The result of the hooks that ran between two steps."""

    moment: p.Moment
    ruling: p.CombinedHookDecision


@dataclass(frozen=True, slots=True)
class UserToolCall:
    """A tool call that a person made in the agent's place, with its result."""

    by: str
    call: p.ModelReplyToolCallRecord
    result: p.ObservationPayload


_Notice = (
    p.StuckAgentReminderPayload
    | p.SecretUpdatePayload
    | p.WorkspaceRestoredPayload
    | p.UploadWrittenToWorkspacePayload
    | p.UserControlReleasedPayload
    | p.ConversationCreatedPayload
    | p.EventLogDataLossPayload
)
NoteSource = (
    p.UserMessagePayload
    | p.InstructionFileOrSkill
    | p.ObservationPayload
    | _Notice
    | HookDecisionHistoryEntry
    | UserToolCall
)
"""What a note reports.

`ConversationCreatedPayload` means changed settings, and `ObservationPayload` a failed check.
"""


@dataclass(frozen=True, slots=True)
class ModelHistoryUserMessageOrNotice:
    """Something that the model is told between steps, such as a user's message or a skill."""

    number: int
    source: NoteSource


@dataclass(frozen=True, slots=True)
class ModelHistoryStep:
    """A model's reply, with the result of each of its calls."""

    number: int
    reply: p.AgentMessagePayload
    results: list[tuple[p.ModelReplyToolCallRecord, p.ObservationPayload]]


HistoryEntry = ModelHistoryUserMessageOrNotice | ModelHistoryStep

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
        self.kept: list[ModelHistoryUserMessageOrNotice] = []
        """The notes that are kept word for word from the summarized part of the history."""
        self.entries: list[HistoryEntry] = []
        self.condensation = p.HistoryCondensationPayload(number=0, trimmed=0)
        self.plan: list[PlanItem] = []
        """The plan as it was at the latest condensation."""
        self.task: ModelHistoryUserMessageOrNotice | None = None
        """The message that started the agent's latest run."""
        self.opening: ModelHistoryUserMessageOrNotice | None = None
        """The first message that started a run since the agent last called `finish`."""
        self._state = state
        self._numbers = count(1)
        self._unsent: list[list[ModelHistoryUserMessageOrNotice]] = []
        self._heard = 0
        self._open: (
            tuple[
                p.AgentMessagePayload | p.SystemActionDuePayload | p.UserToolCallPayload,
                list[ToolCallState],
            ]
            | None
        ) = None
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
    def unsent_notes(self) -> list[ModelHistoryUserMessageOrNotice]:
        """The notes that arrived after the request for the latest reply was built."""
        return [note for notes in self._unsent for note in notes]

    def on_event(self, event: Event) -> ModelHistoryStep | None:
        """Applies a non-void event right after it was folded. Returns the step it ends, if any."""
        state, payload = self._state, content(event)
        if state.inbox.count > self._heard + len(self._unsent):
            source = payload if isinstance(payload, NoteSource) else settings_of(state)
            self._unsent.append(
                [note := ModelHistoryUserMessageOrNotice(next(self._numbers), source)]
            )
            self._trigger(self._unsent[-1])
            if isinstance(source, p.UserMessagePayload) and not self._at_work:
                self.task, self.opening, self._at_work = note, self.opening or note, True
        match payload:
            case p.ProjectInstructionsPayload():
                for notes in self._unsent:
                    self._trigger(notes)
            case p.AgentMessagePayload():
                newly_heard = max(0, payload.heard - self._heard)
                self._heard += newly_heard
                self.entries += [note for notes in self._unsent[:newly_heard] for note in notes]
                del self._unsent[:newly_heard]
                self._open = payload, state.actions
            case p.SystemActionDuePayload() if (
                not state.suspended_actions
            ):  # Hooks on a call report in that call's result.
                self._open = payload, state.actions
                self._unchecked_numbers = [number for number, _ in state.inbox.unchecked]
            case p.UserToolCallPayload() if state.suspended_model_step:
                self._meanwhile += state.actions
            case p.UserToolCallPayload():
                self._open = payload, state.actions
            case p.HistoryCondensationPayload():
                self._condense(payload)
        self._at_work &= state.phase != "finished"
        if state.phase == "finished" and isinstance(payload, p.ObservationPayload):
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

    def _end_segment(self, passed: Sequence[int]) -> tuple[p.ConversationCreatedPayload, set[str]]:
        """Ends the history at a fork or rewind. Returns the settings and secrets as of that point.

        A message that hooks have not checked yet is kept only if its number is in `passed`.
        """
        state = self._state
        if self._open and not isinstance(self._open[0], p.SystemActionDuePayload):
            self._close()
        unchecked_messages = {number for number, _ in state.inbox.unchecked} - set(passed)
        for number, notes in enumerate(self._unsent, self._heard + 1):
            if number not in unchecked_messages:
                self.entries += notes
            elif self.task is notes[0]:
                self.task, self._at_work = None, False
        self._open, self._unsent = None, []
        return settings_of(state), set(state.secrets.by_name)

    def _start_segment(self, settings: p.ConversationCreatedPayload, secrets: set[str]) -> None:
        """Adds a note for the settings and each secret that changed across a fork or rewind."""
        state, now = self._state, settings_of(self._state)
        new_notes: list[NoteSource] = []
        if any(getattr(settings, name) != getattr(now, name) for name in ANNOUNCED_SETTINGS):
            new_notes.append(now)
        for name in sorted((secrets ^ state.secrets.by_name.keys()) - {REPO_TOKEN}):
            new_notes.append(state.secrets.by_name.get(name) or p.SecretUpdatePayload(name=name))
        self.entries += [
            ModelHistoryUserMessageOrNotice(next(self._numbers), source) for source in new_notes
        ]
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
        if isinstance(cause, p.UserToolCallPayload):
            self.entries.append(
                ModelHistoryUserMessageOrNotice(
                    next(self._numbers), UserToolCall(cause.by, *results[0])
                )
            )
            return None
        if isinstance(cause, p.SystemActionDuePayload):
            self._after(cause, results[0][1])
            return None
        self.entries.append(step := ModelHistoryStep(self._state.steps, cause, results))
        done = [call for call, result in results if result.outcome == "done"]
        workspace = settings_of(self._state).workspace
        by_path = triggers.by_path(self._unloaded(), done, workspace)
        self.entries += self._load(triggers.by_name(self._guides, done) + by_path)
        for action in self._meanwhile:
            self.entries.append(
                ModelHistoryUserMessageOrNotice(
                    next(self._numbers), UserToolCall(str(action.by), *_as_seen(action))
                )
            )
        self._meanwhile = []
        return step

    def _after(self, routine: p.SystemActionDuePayload, result: p.ObservationPayload) -> None:
        moment = routine.moment
        if moment == "check" and (result.outcome, result.exit_code) != ("done", 0):
            self.entries.append(ModelHistoryUserMessageOrNotice(next(self._numbers), result))
        if (
            routine.call.tool != RunHooksSystemAction.name
            or self._state.system_actions.attempts
            or moment == "SessionEnd"
        ):
            return
        ruling = hooks.ruling_of(moment, result)
        if ruling.decision == "pass" and not ruling.context:
            return
        note = ModelHistoryUserMessageOrNotice(
            next(self._numbers), HookDecisionHistoryEntry(moment, ruling)
        )
        if moment != "UserPromptSubmit":
            self.entries.append(note)
        elif (number := self._unchecked_numbers[0]) in self._state.inbox.withheld:
            self._withhold(self._unsent[number - self._heard - 1], note)
        elif ruling.decision == "pass":
            self._unsent[number - self._heard - 1].append(note)

    def _withhold(
        self,
        notes: list[ModelHistoryUserMessageOrNotice],
        replacement: ModelHistoryUserMessageOrNotice,
    ) -> None:
        if self.task is notes[0]:
            self.task, self._at_work = None, False
        if self.opening is notes[0]:
            self.opening = None
        self._loaded -= {
            note.source.source
            for note in notes
            if isinstance(note.source, p.InstructionFileOrSkill)
        }
        notes[:] = [replacement]

    def _trigger(self, notes: list[ModelHistoryUserMessageOrNotice]) -> None:
        if isinstance(message := notes[0].source, p.UserMessagePayload):
            notes += self._load(triggers.by_command(self._guides, message.text))
            notes += self._load(triggers.by_words(self._unloaded(), message.text))

    @property
    def _guides(self) -> list[p.InstructionFileOrSkill]:
        return self._state.guidance.guides if self._state.guidance else []

    def _unloaded(self) -> list[p.InstructionFileOrSkill]:
        return [g for g in self._guides if not (g.always or g.command or g.source in self._loaded)]

    def _load(
        self, guides: list[p.InstructionFileOrSkill]
    ) -> list[ModelHistoryUserMessageOrNotice]:
        once = {guide.source: guide for guide in guides}
        self._loaded |= once.keys()
        return [
            ModelHistoryUserMessageOrNotice(next(self._numbers), guide) for guide in once.values()
        ]

    def _condense(self, condensation: p.HistoryCondensationPayload) -> None:
        old, self.entries = self.split(condensation.summarized)
        kept = set(condensation.kept)
        self.kept = [
            e
            for e in (*self.kept, *old)
            if isinstance(e, ModelHistoryUserMessageOrNotice) and e.number in kept
        ]
        self.condensation, self.plan = condensation, plan_in(self._state.plan)
        sources = (
            e.source
            for e in (*self.kept, *self.entries, *self.unsent_notes)
            if isinstance(e, ModelHistoryUserMessageOrNotice)
        )
        self._loaded = {
            source.source for source in sources if isinstance(source, p.InstructionFileOrSkill)
        }


def _as_seen(action: ToolCallState) -> tuple[p.ModelReplyToolCallRecord, p.ObservationPayload]:
    result = action.result or p.ObservationPayload(
        action_id=action.id, outcome="cancelled", notes=[UNDONE]
    )
    if action.original:
        edited = EDITED.format(json.dumps(action.call.arguments, ensure_ascii=False))
        result = result.model_copy(update={"notes": [edited, *result.notes]})
    return action.original or action.call, result
