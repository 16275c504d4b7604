"""How a payload class declares its event kind. Every table of kinds is derived from these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from handrail_schemas.events.payloads.base import EventPayload

Actor = Literal["user", "parent", "agent", "security", "runtime", "persister", "evaluator"]
Service = Literal["agent", "security", "runtime"]
BlobKind = Literal["plain", "snapshot", "history", "secret"]
"""Snapshot and history blobs refer to further blobs."""

_PayloadClass = TypeVar("_PayloadClass", bound=type[EventPayload])


@dataclass(frozen=True)
class EventKindDeclaration:
    """The declaration of one event kind. `event_kind` describes the fields."""

    name: str
    model: type[EventPayload]
    actors: tuple[Actor, ...]
    wakes: tuple[Service, ...]
    postable: bool
    blobs: Mapping[str, BlobKind]


EVENT_KINDS: list[EventKindDeclaration] = []
"""Every declaration. The list is complete once the `payloads` package has been imported."""


def event_kind(
    name: str,
    *,
    actors: tuple[Actor, ...],
    wakes: tuple[Service, ...] = (),
    postable: bool = False,
    blobs: Mapping[str, BlobKind] | None = None,
) -> Callable[[_PayloadClass], _PayloadClass]:
    """Declare the decorated class as the payload of the event `ACTOR.name`, for each of `actors`.

    `wakes` lists the idle services for which the event can make work due. An event of a user or a
    parent always wakes every service.

    `postable` lets a user publish the event through the gateway's route for events.

    `blobs` names the fields, at any depth, that refer to blobs, so that those are exported with the
    conversation and are not pruned. A field's name must mean the same in every kind.
    """

    def declare(model: _PayloadClass) -> _PayloadClass:
        declared = EventKindDeclaration(name, model, actors, wakes, postable, blobs or {})
        for other in EVENT_KINDS:
            if other.name == name and set(other.actors) & set(actors):
                raise TypeError(f"{other.model.__name__} already declares the kind {name}.")
            for field, blob_kind in declared.blobs.items():
                if other.blobs.get(field, blob_kind) != blob_kind:
                    raise TypeError(f"{field} is another kind of blob in {other.model.__name__}.")
        EVENT_KINDS.append(declared)
        return model

    return declare
