"""The payload of each event kind. A new kind needs a class with `@event_kind`, and a fold rule.

The fold decides only on numbers, choices and short names. Free text has no maximum length here,
because long text travels as a blob (see `spill`) and must not change a decision.
"""

# ruff: noqa: F403, F405
from handrail_schemas.events.payloads.agent import *
from handrail_schemas.events.payloads.base import *
from handrail_schemas.events.payloads.control import *
from handrail_schemas.events.payloads.evaluator import *
from handrail_schemas.events.payloads.guidance import *
from handrail_schemas.events.payloads.kinds import EVENT_KINDS as EVENT_KINDS
from handrail_schemas.events.payloads.persister import *
from handrail_schemas.events.payloads.portals import *
from handrail_schemas.events.payloads.registered import *
from handrail_schemas.events.payloads.runtime import *
from handrail_schemas.events.payloads.security import *
from handrail_schemas.events.payloads.settings import *
from handrail_schemas.events.payloads.user import *
from handrail_schemas.events.payloads.workers import *

_MODELS = {(actor, kind.name): kind.model for kind in EVENT_KINDS for actor in kind.actors}

KINDS: dict[tuple[str, str], type[EventPayload]] = {key: _MODELS[key] for key in sorted(_MODELS)}
"""The payload class for each actor and kind, sorted so that generated files are stable."""

KIND_OF = {kind.model: kind.name for kind in EVENT_KINDS}

POSTABLE_KINDS = tuple(sorted(kind.name for kind in EVENT_KINDS if kind.postable))
"""The kinds that a user may publish through the gateway's route for events."""


def wake_up_patterns(service: str) -> tuple[str, ...]:
    """Return the `actor.kind` patterns of the events that can make work due for an idle service."""
    users = ("user", "parent")
    declared = [
        f"{actor}.{kind.name}"
        for kind in EVENT_KINDS
        for actor in kind.actors
        if service in kind.wakes and actor not in users  # NATS refuses filters that overlap.
    ]
    return (*(f"{actor}.*" for actor in users), *sorted(declared))
