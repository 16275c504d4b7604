"""Rebuilds the request that led to each reply, from the log alone. It does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from handrail_agent.history.history import ModelHistoryBuilder, requires_rebuild
from handrail_agent.models.model import LearnedLimitsByModel, LearnedModelLimits
from handrail_agent.prompt.builder import ModelRequestWithImageRefs, PromptBuilder
from handrail_agent.prompt.renderer import PromptTargetModel
from handrail_schemas.errors import ResourceNotFoundError
from handrail_schemas.events.envelope import content
from handrail_schemas.events.payloads import AgentMessagePayload
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.timeline import Generation
from handrail_schemas.rpc.replay import ReconstructedModelRequest


@dataclass(frozen=True)
class RebuiltModelRequest:
    """A recorded reply, with the request that was rebuilt for it."""

    step: int
    reply: AgentMessagePayload
    draft: ModelRequestWithImageRefs | None
    """None if the reply does not name the event after which its request was built."""

    @property
    def matches(self) -> bool:
        return self.draft is not None and self.draft.digest == self.reply.request_digest


def request_at(generations: Sequence[Generation], step: int) -> ReconstructedModelRequest:
    """Rebuilds the request of one step, which may be a step that a fork inherited."""
    found = next((each for each in requests(generations) if each.step == step), None)
    if found is None or found.draft is None:
        raise ResourceNotFoundError(f"No model request is on record for step {step}.")
    draft = found.draft
    return ReconstructedModelRequest(
        step=step,
        model=found.reply.model,
        messages=draft.messages,
        tools=draft.tools,
        digest=draft.digest,
        matches=found.matches,
    )


def requests(generations: Sequence[Generation]) -> Iterator[RebuiltModelRequest]:
    for number in range(len(generations)):
        yield from _requests(generations[:number], generations[number])


def _requests(ancestors: Sequence[Generation], events: Generation) -> Iterator[RebuiltModelRequest]:
    """A reply's parent is the last event that its request was built from."""
    asked_after = {
        e.parent_event_id: r for e in events if isinstance(r := content(e), AgentMessagePayload)
    }
    state, learned_limits = ConversationState(events[0].conversation_id), LearnedLimitsByModel()
    history, prompts, drafts = (
        ModelHistoryBuilder(state),
        dict[PromptTargetModel, PromptBuilder](),
        dict[str | None, ModelRequestWithImageRefs](),
    )
    for at, event in enumerate(events, 1):
        if fold(state, event).void:
            continue
        history.on_event(event)
        learned_limits.on_event(event)
        if requires_rebuild(event):
            history.rebuild([*ancestors, events[:at]])
        if requires_rebuild(event) or event.kind == "condensation":
            prompts.clear()
        if isinstance(reply := content(event), AgentMessagePayload):
            yield RebuiltModelRequest(state.steps, reply, drafts.pop(event.parent_event_id, None))
        if (next_request := asked_after.get(event.event_id)) and state.briefing:
            tried = []
            for target in _possible_targets(next_request, learned_limits):
                if target not in prompts:
                    prompts[target] = PromptBuilder(history, state.briefing, target)
                tried.append(prompts[target].draft())
            sent = (each for each in tried if each.digest == next_request.request_digest)
            drafts[event.event_id] = next(sent, tried[0])


def _possible_targets(
    reply: AgentMessagePayload, learned_limits: LearnedLimitsByModel
) -> list[PromptTargetModel]:
    """Lists the targets that the request may have had, for the caller to tell apart by digest.

    An adaptation names a profile, but a reply names only its model.
    """
    known = (learned_limits[reply.model], *learned_limits.values(), LearnedModelLimits())
    steps = dict.fromkeys(each.adaptation.no_reasoning_until for each in known)
    return [PromptTargetModel(reply.model, reply.dialect, step) for step in steps]
