"""Writes the log of a long run, as its services would, without running it."""

from typing import Any

from handrail_bus.log.event_log import EventLog
from handrail_schemas.events.envelope import PublishedEventBody
from handrail_schemas.formats.json_values import new_id


async def write_long_log(log: EventLog, id: str, events: int) -> None:
    async def add(name: str, **payload: Any) -> None:
        body = PublishedEventBody(schema_version=1, idempotency_key=new_id(), payload=payload)
        actor, kind = name.split(".")
        await log.append(id, actor, kind, body)

    await add("user.created", workspace="/w", pool="nobody", max_steps=events)
    await add("user.message", text="Count.")
    await add("runtime.policy")
    for n in range(events // 4):
        about = {"action_id": f"a{n}"}
        call = about | {"tool": "terminal", "arguments": {"command": f"echo output {n}"}}
        said = f"This is **step {n}**, which runs `echo`."
        await add("agent.action", turn=n + 1, heard=1, text=said, calls=[call])
        verdict = {"decision": "allow", "risk": "LOW", "rule": "reads", "reason": "it only reads"}
        await add("security.verdict", **about, **verdict, digest="", signature="")
        await add("runtime.started", **about)
        await add("runtime.observation", **about, outcome="done", output=f"output {n}")
    await add("user.interrupt")
