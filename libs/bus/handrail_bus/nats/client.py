"""A subclass of nats-py's client that fixes its hangs and silent failures, and is faster.

The library passes each incoming and outgoing message through a queue and a task. This client calls
a subscription's callback directly as the message is read, so a callback must never wait.
"""

import asyncio
import re

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from handrail_common.logger import logger
from handrail_schemas.formats.json_values import new_id

BACKLOG_BYTES = 1 << 16
_DENIED = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"', re.I)


class NatsPermissionDeniedError(nats.errors.Error):
    """The server refused a request because the NATS user lacks the permission."""


class PatchedNatsClient(Client):
    """A client that survives malformed messages, which would end nats-py's read loop.

    A stored message of that kind would otherwise end the loop on every connection.
    """

    def __init__(self) -> None:
        super().__init__()
        self._asked: dict[str, str] = {}
        """The subject of each open request, by the last part of its inbox."""

    async def _request_new_style(
        self,
        subject: str,
        payload: bytes,
        timeout: float = 1,
        headers: dict[str, str] | None = None,
    ) -> Msg:
        if not self._resp_sub_prefix:
            await self._init_request_sub()
        assert self._resp_sub_prefix
        token, answer = new_id(), asyncio.Future[Msg]()
        self._resp_map[token], self._asked[token] = answer, subject
        try:
            await self.publish(subject, payload, self._resp_sub_prefix.decode() + token, headers)
            async with asyncio.timeout(timeout):
                return await answer
        except TimeoutError:
            raise nats.errors.TimeoutError from None
        finally:
            self._resp_map.pop(token, None)
            del self._asked[token]

    async def _flush_pending(self, force_flush: bool = False) -> None:
        writer = getattr(self._transport, "_io_writer", None)  # a WebSocket has none
        clear = writer and writer.transport.get_write_buffer_size() < BACKLOG_BYTES
        if writer and clear and self.is_connected and not writer.is_closing():
            writer.write(b"".join(self._pending))
            self._pending, self._pending_data_size = [], 0
        else:
            await super()._flush_pending(force_flush)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if (asked := self._subs.get(sid)) is None or not asked._cb or asked._jsi:
            return await super()._process_msg(sid, subject, reply, data, headers)
        parsed = await self._process_headers(headers) if headers else None
        try:
            await asked._cb(self._build_message(sid, subject, reply, data, parsed))
        except Exception as error:
            await self._error_cb(error)

    async def _process_err(self, err_msg: str) -> None:
        """Fail a request that the server refused, which would otherwise look like a time-out."""
        if denied := _DENIED.search(err_msg):
            verb = "publish" if denied[1].lower() == "publish" else "subscribe"
            # nats-py's parser has put the subject in lower case.
            refused = {t: s for t, s in self._asked.items() if s.lower() == denied[2].lower()}
            subject = next(iter(refused.values()), denied[2])
            problem = f"this NATS user may not {verb} to {subject}"
            logger.error(f"{problem}; see its permissions", subject=subject)
            for token in refused:
                if (answer := self._resp_map.get(token)) and not answer.done():
                    answer.set_exception(NatsPermissionDeniedError(problem))
        await super()._process_err(err_msg)

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """Close even if the final flush fails. nats-py would stop there, and call no callback."""
        try:
            await super()._close(status, do_cbs)
        except OSError:
            self._status = Client.DISCONNECTED
            await super()._close(status, do_cbs)

    def fail_requests(self) -> None:
        """Fail all open requests, which would otherwise wait out their time-outs on a dead link."""
        for answer in list(self._resp_map.values()):
            if not answer.done():
                answer.set_exception(nats.errors.ConnectionClosedError())

    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Msg:
        subject = subject.decode(errors="replace").encode()
        message: Msg = super()._build_message(sid, subject, reply, data, headers)
        return message

    async def _process_headers(self, headers: bytes) -> dict[str, str] | None:
        try:
            return await super()._process_headers(headers)
        except (IndexError, ValueError):
            return None
