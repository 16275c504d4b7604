"""Calls to JetStream's API that nats-py lacks, or makes without paging."""

import json
from contextlib import suppress
from typing import Any

from nats.js.errors import NotFoundError

from handrail_bus.nats.connection import REQUEST_SECONDS, NatsConnection


async def api(connection: NatsConnection, call: str, timeout: float = 10, **body: Any) -> Any:
    async with connection.jetstream() as jetstream:
        return await jetstream._api_request(f"$JS.API.{call}", json.dumps(body).encode(), timeout)


async def stored_message(
    connection: NatsConnection, stream: str, **which: object
) -> dict[str, Any] | None:
    """Get one message from the stream's leader, by `seq`, `last_by_subj` or `next_by_subj`."""
    call, body = f"$JS.API.STREAM.MSG.GET.{stream}", json.dumps(which).encode()
    async with connection.jetstream() as jetstream:
        with suppress(NotFoundError):
            return dict((await jetstream._api_request(call, body, REQUEST_SECONDS))["message"])
    return None


async def subjects_in(connection: NatsConnection, stream: str, pattern: str) -> list[str]:
    found: list[str] = []
    while True:
        request = {"subjects_filter": pattern, "offset": len(found)}
        page = await api(connection, f"STREAM.INFO.{stream}", 10, **request)
        found += page["state"].get("subjects") or ()
        if len(found) >= page.get("total", 0):
            return found
