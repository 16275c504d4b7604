"""A connection to NATS that reconnects for ever.

nats-py does not reconnect after most server errors, and cannot follow an embedded server to a new
port. So its own reconnection is off: when a link ends for any reason, a new one is dialled, the
streams are checked, and the subscriptions are made again.
"""

import asyncio
import random
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Self

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import JetStreamContext
from nats.js.errors import APIError

from handrail_bus.nats import users
from handrail_bus.nats.client import NatsPermissionDeniedError, PatchedNatsClient
from handrail_bus.nats.stale_replicas import StaleNatsNodeTracker
from handrail_bus.nats.streams import (
    OLDEST_FOR_REPLICAS,
    JetStreamCreationOptions,
    ensure_streams,
    wait_for_streams,
)
from handrail_common.logger import logger
from handrail_common.programs import OLDEST_NATS_SERVER
from handrail_common.tasks import stop
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, one_line
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import LEASE_SECONDS

REQUEST_SECONDS = 5
REDIAL_SECONDS = 1.0
FIRST_DIALS = 5
REMEMBERED_OUTAGES = 100
LINK_ERRORS = (nats.errors.Error, OSError)
# JetStream's errors for a server's limit, an account's limit, and too little storage.
_FULL_CODES = (10023, 10002, 10047)

Message = Msg
"""What a subscriber receives. Other packages use this name, as only the bus may import nats."""


class BusStorageFullError(ServiceUnavailableError):
    """nats-server has reached a storage limit. It can still be read and purged."""


@dataclass(eq=False)
class _NatsSubscription:
    """A subscription that is registered again on each new link."""

    subject: str
    group: str
    on_message: Callable[[Msg], None]
    on_loss: Callable[[], None] | None
    subscription: Subscription | None = None

    async def register(self, client: Client) -> None:
        async def deliver(message: Msg) -> None:
            self.on_message(message)

        self.subscription = await client.subscribe(self.subject, self.group, cb=deliver)


class NatsConnection:
    """One tenant's connection to NATS, which outlives the failures of its links.

    `locate` returns the server's URL, or several separated by commas, and is called before each
    dial. A `bare` connection neither creates the streams nor waits for them.
    """

    def __init__(
        self,
        locate: Callable[[], Awaitable[str]],
        tenant: str,
        replicas: int = 1,
        bare: bool = False,
        lease_seconds: float = LEASE_SECONDS,
    ) -> None:
        self.tenant = tenant
        self.lease_seconds = lease_seconds
        """How long a lease lasts. Once connected, this is the value that the bus really has."""
        self.stale_replicas = StaleNatsNodeTracker()
        self._user: str | None = None
        self._bare = bare
        self._replicas = replicas
        self._locate = locate
        self._client = PatchedNatsClient()
        self._subscribers: set[_NatsSubscription] = set()
        self._up = asyncio.Event()
        self._down = asyncio.Event()
        self._lost_at: float | None = None
        self._outages = deque[tuple[float, float]](maxlen=REMEMBERED_OUTAGES)

    async def __aenter__(self) -> Self:
        await self._dial_first()
        self._reconnect_task = asyncio.create_task(self._redial())
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._reconnect_task)
        await _close(self._client)

    @property
    def connected(self) -> bool:
        return self._up.is_set()

    async def wait_until_connected(self) -> None:
        await self._up.wait()

    def seconds_disconnected(self, since: float) -> float:
        """Return the seconds without a link since the Unix time `since`."""
        present = [(self._lost_at, time.time())] if self._lost_at else []
        return sum(max(0, end - max(start, since)) for start, end in (*self._outages, *present))

    @property
    def server_version(self) -> str:
        version = self._client.connected_server_version
        return f"{version.major}.{version.minor}.{version.patch}"

    def _check_server_version(self, client: PatchedNatsClient) -> None:
        found = client.connected_server_version
        version = found.major, found.minor, found.patch
        if self._replicas > 1 and version < OLDEST_FOR_REPLICAS:
            raise HandrailError(
                "Replicas are not safe on this nats-server. Use 2.10.23 or later, "
                "and best 2.15 or later."
            )
        if version < OLDEST_NATS_SERVER:
            raise HandrailError(
                f"The bus runs nats-server {found.major}.{found.minor}, which is too old. "
                "Upgrade it to 2.10 or later, which opens the same data."
            )

    @property
    def clustered(self) -> bool:
        return bool(self._client._server_info.get("cluster"))

    @property
    def has_limited_permissions(self) -> bool:
        """Whether this NATS user is one that may not create streams or delete consumers."""
        return self._user in users.LIMITED

    def new_inbox(self) -> str:
        return f"{users.inbox_prefix(self._user)}.{new_id()}"

    async def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """Publish without any guarantee. The message is dropped if the link is down."""
        if self._up.is_set():
            with suppress(*LINK_ERRORS):
                await self._client.publish(subject, data, reply)

    async def request(self, subject: str, data: bytes, timeout: float) -> bytes | None:
        """Send a request and return the reply, or None if nobody subscribes to the subject."""
        async with self._link() as client:
            try:
                return (await client.request(subject, data, timeout)).data
            except nats.errors.NoRespondersError:
                return None

    @asynccontextmanager
    async def jetstream(self, seconds: float = REQUEST_SECONDS) -> AsyncIterator[JetStreamContext]:
        """Use JetStream. A NATS error that leaves the block becomes ServiceUnavailableError."""
        async with self._link() as client:
            yield client.jetstream(timeout=seconds)

    @asynccontextmanager
    async def subscribe(
        self,
        subject: str,
        on_message: Callable[[Msg], None],
        *,
        group: str = "",
        on_loss: Callable[[], None] | None = None,
    ) -> AsyncIterator[None]:
        """Subscribe across reconnections. `on_loss` is called if messages may have been missed."""
        subscriber = _NatsSubscription(subject, group, on_message, on_loss)
        self._subscribers.add(subscriber)
        try:
            if self._up.is_set():
                with suppress(*LINK_ERRORS):
                    await subscriber.register(self._client)
            yield
        finally:
            self._subscribers.discard(subscriber)
            if subscriber.subscription:
                with suppress(*LINK_ERRORS):
                    await subscriber.subscription.unsubscribe()

    @asynccontextmanager
    async def _link(self) -> AsyncIterator[Client]:
        try:
            if not self._up.is_set():
                async with asyncio.timeout(REQUEST_SECONDS):
                    await self._up.wait()
            yield self._client
        except NatsPermissionDeniedError as error:
            raise ServiceUnavailableError(
                f"The bus refused: {error}. Check the user in HANDRAIL_NATS_URL."
            ) from error
        except LINK_ERRORS as error:
            if _means_full(error):
                raise BusStorageFullError(
                    f"The bus is full ({_cause(error)}). Delete or prune conversations as the "
                    "operator, or raise nats-server's max_file_store."
                ) from error
            raise ServiceUnavailableError(
                f"The bus failed: {_cause(error)}. Check nats-server."
            ) from error

    async def _dial_first(self) -> None:
        """Retry time-outs: a cluster ignores requests about a stream that is being created."""
        for _ in range(FIRST_DIALS - 1 if self._replicas > 1 else 0):
            try:
                return await self._dial()
            except ServiceUnavailableError as error:
                if not isinstance(error.__cause__, nats.errors.TimeoutError):
                    raise
        return await self._dial()

    async def _dial(self) -> None:
        servers = [url.strip() for url in (await self._locate()).split(",")]
        random.shuffle(servers)
        for url in servers[1:]:
            with suppress(ServiceUnavailableError):
                return await self._dial_one(url)
        return await self._dial_one(servers[0])

    async def _dial_one(self, url: str) -> None:
        client, down, user = PatchedNatsClient(), asyncio.Event(), users.user_in(url)
        causes: list[BaseException] = []

        async def closed() -> None:
            if client is self._client:
                self._up.clear()
            client.fail_requests()
            down.set()

        async def failed(error: Exception) -> None:
            causes[:] = causes or [error]
            logger.debug("bus error", error=_cause(error))

        try:
            await client.connect(
                url,
                inbox_prefix=users.inbox_prefix(user),
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=2,
                max_outstanding_pings=3,
                closed_cb=closed,
                error_cb=failed,
            )
            self._check_server_version(client)
            if not self._bare:
                await self._prepare(client.jetstream(timeout=REQUEST_SECONDS), user)
            registered: set[_NatsSubscription] = set()
            while waiting := self._subscribers - registered:
                registered.add(subscriber := waiting.pop())
                await subscriber.register(client)
        except BaseException as error:
            await _close(client)
            if not isinstance(error, LINK_ERRORS):
                raise
            where = re.sub(r"[^/]*@", "", url)
            raise ServiceUnavailableError(
                f"Cannot use the bus at {where}: {_cause([*causes, error][0])}. "
                "Check HANDRAIL_NATS_URL, and that the server runs with JetStream."
            ) from error
        self._client, self._down, self._user = client, down, user
        if self._lost_at:
            self._outages.append((self._lost_at, time.time()))
            self._lost_at = None
        self._up.set()

    async def _prepare(self, jetstream: JetStreamContext, user: str | None) -> None:
        if user in users.LIMITED:
            self.lease_seconds = await wait_for_streams(jetstream, self.tenant)
        else:
            # A single server loses in-memory streams when it stops, and no service may create them.
            on_disk = user == users.OPERATOR and self._replicas == 1
            options = JetStreamCreationOptions(self._replicas, self.lease_seconds, on_disk)
            self.lease_seconds = await ensure_streams(jetstream, self.tenant, options)

    async def _redial(self) -> None:
        while True:
            await self._down.wait()
            self._up.clear()
            self._lost_at = time.time()
            logger.warning("lost the bus")
            for attempt in count():
                try:
                    await self._dial()
                    break
                except Exception as error:  # The next attempt may work, whatever the error was.
                    logger.debug("cannot reach the bus", error=str(error))
                    await asyncio.sleep(min(REDIAL_SECONDS, 0.05 * (attempt + 1)))
            logger.info("the bus is back")
            for subscriber in list(self._subscribers):
                if subscriber.on_loss:
                    subscriber.on_loss()


async def _close(client: Client) -> None:
    with suppress(*LINK_ERRORS):
        async with asyncio.timeout(1):
            await client.close()


def _means_full(error: BaseException) -> bool:
    if not isinstance(error, APIError):
        return False
    causes = ("maximum bytes exceeded", "maximum messages exceeded", "no space left on device")
    return error.err_code in _FULL_CODES or any(cause in _cause(error) for cause in causes)


def _cause(error: BaseException) -> str:
    text = getattr(error, "description", None) or str(error).removeprefix("nats: ")
    return one_line(text) or "no answer"
