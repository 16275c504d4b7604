"""Rebuilds the request that led to each reply, from the log alone. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from handrail_agent.history import History, begins_anew
from handrail_agent.models import Experience, Experiences
from handrail_agent.prompt import Draft, Prompt
from handrail_agent.wording import Voice
from handrail_schemas.errors import NotFound
from handrail_schemas.events import content
from handrail_schemas.fold import fold
from handrail_schemas.payloads import AgentMessage
from handrail_schemas.rerun import ModelRequest
from handrail_schemas.state import State
from handrail_schemas.timeline import Generation


@dataclass(frozen=True)
class Rebuilt:
    """A recorded reply, with the request that was rebuilt for it."""

    step: int
    reply: AgentMessage
    draft: Draft | None
    """None if the reply does not name the event after which its request was built."""

    @property
    def matches(self) -> bool:
        return self.draft is not None and self.draft.digest == self.reply.request_digest


def request_at(generations: Sequence[Generation], step: int) -> ModelRequest:
    """Rebuilds the request of one step, which may be a step that a fork inherited."""
    found = next((each for each in requests(generations) if each.step == step), None)
    if found is None or found.draft is None:
        raise NotFound(f"No model request is on record for step {step}.")
    draft = found.draft
    return ModelRequest(
        step=step,
        model=found.reply.model,
        messages=draft.messages,
        tools=draft.tools,
        digest=draft.digest,
        matches=found.matches,
    )


def requests(generations: Sequence[Generation]) -> Iterator[Rebuilt]:
    for number in range(len(generations)):
        yield from _requests(generations[:number], generations[number])


def _requests(ancestors: Sequence[Generation], events: Generation) -> Iterator[Rebuilt]:
    """A reply's parent is the last event that its request was built from."""
    asked_after = {
        e.parent_event_id: r for e in events if isinstance(r := content(e), AgentMessage)
    }
    state, experiences = State(events[0].conversation_id), Experiences()
    history, prompts, drafts = History(state), dict[Voice, Prompt](), dict[str | None, Draft]()
    for at, event in enumerate(events, 1):
        if fold(state, event).void:
            continue
        history.see(event)
        experiences.see(event)
        if begins_anew(event):
            history.relive([*ancestors, events[:at]])
        if begins_anew(event) or event.kind == "condensation":
            prompts.clear()
        if isinstance(reply := content(event), AgentMessage):
            yield Rebuilt(state.steps, reply, drafts.pop(event.parent_event_id, None))
        if (coming := asked_after.get(event.event_id)) and state.briefing:
            tried = []
            for voice in _voices(coming, experiences):
                if voice not in prompts:
                    prompts[voice] = Prompt(history, state.briefing, voice)
                tried.append(prompts[voice].draft())
            sent = (each for each in tried if each.digest == coming.request_digest)
            drafts[event.event_id] = next(sent, tried[0])


def _voices(reply: AgentMessage, experiences: Experiences) -> list[Voice]:
    """Lists the targets that the request may have had, for the caller to tell apart by digest.

    An adaptation names a profile, but a reply names only its model.
    """
    known = (experiences[reply.model], *experiences.values(), Experience())
    steps = dict.fromkeys(each.lesson.no_reasoning_until for each in known)
    return [Voice(reply.model, reply.dialect, step) for step in steps]
