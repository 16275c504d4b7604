"""Prints the AsyncAPI document of the log: `python -m handrail_schemas.events.asyncapi`."""

import json
from inspect import cleandoc
from typing import Any

from handrail_schemas import __version__
from handrail_schemas.events.payloads import KINDS
from handrail_schemas.published_names import with_published_names

SCHEMAS = "events.schema.json#/$defs"
_WHERE = {
    "tenant": {"description": "`default`, unless HANDRAIL_TENANT is set."},
    "conversation": {"description": "The conversation's id."},
}


def document() -> dict[str, Any]:
    """Build the document, with a channel for each event kind. It refers to events.schema.json."""
    channels = {
        f"{actor}_{kind}": _channel(
            f"handrail.{{tenant}}.{{conversation}}.{actor}.{kind}",
            cleandoc(model.__doc__ or ""),
            {
                "allOf": [
                    _schema("PublishedEventBody"),
                    {"properties": {"payload": _schema(model.__name__)}},
                ]
            },
        )
        for (actor, kind), model in KINDS.items()
    }
    live = "handrail_live.{tenant}.{conversation}"
    channels["live"] = _channel(
        live, "Progress, which is not stored.", _schema("LiveProgressFrame")
    )
    description = {
        "asyncapi": "3.0.0",
        "info": {"title": "Handrail's log", "version": __version__},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": {
            name: {
                "action": "receive" if name.startswith("user_") else "send",
                "channel": {"$ref": f"#/channels/{name}"},
            }
            for name in channels
        },
    }
    return with_published_names(description)


def _channel(address: str, description: str, payload: dict[str, Any]) -> dict[str, Any]:
    return {
        "address": address,
        "description": description,
        "parameters": _WHERE,
        "messages": {"body": {"payload": payload}},
    }


def _schema(name: str) -> dict[str, str]:
    return {"$ref": f"{SCHEMAS}/{name}"}


if __name__ == "__main__":
    print(json.dumps(document(), indent=1))
