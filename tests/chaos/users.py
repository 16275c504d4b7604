"""Simulated users, who record what the gateways acknowledged and streamed to them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import aiohttp

from handrail_schemas.formats.json_values import new_id
from tests.support.waiting import eventually


@dataclass
class SimulatedUser:
    """The client of one conversation. Each request goes to a random gateway."""

    http: aiohttp.ClientSession
    gateways: list
    random: object
    id: str = ""
    acknowledged: list = field(default_factory=list)
    received: list = field(default_factory=list)

    def _url(self, path=""):
        return f"{self.random.choice(self.gateways)}/api/v1/conversations{path}"

    async def call(self, method, path="", may_lose=False, **options):
        """Retry a request until it succeeds. With `may_lose`, a conflict returns "lost"."""

        async def attempt():
            with suppress(aiohttp.ClientError, TimeoutError):
                timeout = aiohttp.ClientTimeout(total=15)
                async with self.http.request(
                    method, self._url(path), timeout=timeout, **options
                ) as answer:
                    if answer.status == 409 and may_lose:
                        return "lost"
                    assert answer.ok or answer.status == 503, await answer.text()
                    return answer.ok and await answer.json()

        return await eventually(attempt)

    async def say(self, text):
        """Post a message, and record its acknowledgement."""
        body = {"kind": "message", "payload": {"text": text}, "idempotency_key": text[:20]}
        self.acknowledged.append((text, await self.call("POST", f"/{self.id}/events", json=body)))

    async def post(self, kind, **payload):
        """Post an event, and return whether it was accepted."""
        body = {"kind": kind, "payload": payload, "idempotency_key": new_id()}
        return await self.call("POST", f"/{self.id}/events", may_lose=True, json=body) != "lost"

    async def answer(self):
        """Answer each approval request twice at once, with one approval and one rejection."""
        action_id = None
        for at in count():
            while at == len(self.received):
                await asyncio.sleep(0.2)
            payload = self.received[at]["payload"]
            asks = payload.get("decision") == "ask"
            action_id = payload["action_id"] if asks else action_id
            # An approval does not count while the action's hooks are running.
            if action_id and (asks or payload.get("ruling")):
                answers = self.random.sample([True, False], 2)
                posts = (self.post("approval", action_id=action_id, approved=a) for a in answers)
                action_id = None if any(await asyncio.gather(*posts)) else action_id

    async def interfere(self, command):
        """Let two people take over while a third pauses. The winner runs `command`."""
        post = self.post

        async def person(by):
            call = {"action_id": new_id(), "tool": "terminal", "arguments": {"command": command}}
            for _ in range(12 * await post("takeover", by=by)):
                if await post("action", by=by, **call):
                    return
                await asyncio.sleep(0.4)

        await asyncio.gather(person("ann"), post("pause"), person("bob"))
        await post("takeover", by="cid", force=True)
        await post("release", by="cid")

    async def listen(self):
        """Record the streamed events, reconnecting whenever the socket closes."""
        while True:
            after = self.received[-1]["seq"] if self.received else 0
            with suppress(aiohttp.ClientError, TimeoutError):
                url = self._url(f"/{self.id}/stream?after={after}")
                async with self.http.ws_connect(url, heartbeat=5) as socket:
                    async for message in socket:
                        if message.type is aiohttp.WSMsgType.TEXT and "seq" in message.json():
                            self.received.append(message.json())
            await asyncio.sleep(0.3)
