"""Prints the JSON Schema of all events: `python -m handrail_schemas.events.json_schema`."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from handrail_schemas.events.envelope import Event, PublishedEventBody
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.payloads import KINDS
from handrail_schemas.published_names import with_published_names


def event_schema() -> dict[str, Any]:
    """Build the schema of a stored event.

    `$defs` also has `PublishedEventBody`, for publishers, and `LiveProgressFrame`.
    """
    models: list[type[BaseModel]] = [
        Event,
        PublishedEventBody,
        LiveProgressFrame,
        *dict.fromkeys(KINDS.values()),
    ]
    _, schema = models_json_schema([(model, "validation") for model in models])
    payloads = [
        {
            "if": {
                "properties": {
                    "actor": {"const": actor},
                    "kind": {"const": kind},
                    "void": {"type": "null"},
                }
            },
            "then": {"properties": {"payload": {"$ref": f"#/$defs/{model.__name__}"}}},
        }
        for (actor, kind), model in KINDS.items()
    ]
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Handrail event",
        "allOf": [{"$ref": "#/$defs/Event"}, *payloads],
        **schema,
    }
    return with_published_names(document)


if __name__ == "__main__":
    print(json.dumps(event_schema(), indent=1))
