"""Calls to JetStream's API that nats-py lacks, or makes without paging."""

import json
from typing import Any

from handrail_bus.nats.connection import NatsConnection


async def api(connection: NatsConnection, call: str, timeout: float = 10, **body: Any) -> Any:
    async with connection.jetstream() as jetstream:
        return await jetstream._api_request(f"$JS.API.{call}", json.dumps(body).encode(), timeout)


async def subjects_in(connection: NatsConnection, stream: str, pattern: str) -> list[str]:
    found: list[str] = []
    while True:
        asked = {"subjects_filter": pattern, "offset": len(found)}
        page = await api(connection, f"STREAM.INFO.{stream}", 10, **asked)
        found += page["state"].get("subjects") or ()
        if len(found) >= page.get("total", 0):
            return found
