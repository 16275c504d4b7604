"""The rules for a service that is full, or cannot do its work."""

from handrail_schemas import payloads as p
from handrail_schemas.due import Judge, OpenPortal, PlaceUpload, due
from handrail_schemas.events import Event
from handrail_schemas.fold.moves import close
from handrail_schemas.state import State


def on_queued(state: State, _: p.Queued, event: Event) -> str | None:
    if event.actor in state.queued or not due(state, event.actor):
        return "no work is newly waiting for that service"
    state.queued.add(event.actor)
    return None


def on_admitted(state: State, _: p.Admitted, event: Event) -> str | None:
    return None if event.actor in state.queued else "nothing is queued for that service"


def on_failure(state: State, failure: p.Failure, event: Event) -> str | None:
    work = due(state, event.actor)
    if work is None or work.id != failure.work:
        return "that work is not due"
    if isinstance(work, Judge | OpenPortal) and work.action.id in state.portals:
        del state.portals[work.action.id]
        return None  # that is no reason to stop the agent
    state.phase, state.failure = "stuck" if failure.code == "stuck" else "error", failure
    if event.actor == "runtime":
        state.files.saving, state.connections, state.relayed = False, [], []
        state.rewinding = None
        if isinstance(work, PlaceUpload):
            del state.files.uploads[work.upload_id]
        if action := state.claimed:
            close(action, "unknown", f"The outcome is unknown: {failure.message}")
    return None
