"""nats-py's client, mended where it would hang or stay silent."""

import re

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from handrail_bus.logs import logger

_DENIED = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"', re.I)


class Denied(nats.errors.Error):
    pass


class SturdyClient(Client):
    """Survives messages that end nats-py's read loop. Stored, they would do so for ever."""

    def __init__(self) -> None:
        super().__init__()
        self._asked: dict[str, str] = {}
        """The subject of each open request, by the last part of its inbox."""

    async def publish(
        self,
        subject: str,
        payload: bytes = b"",
        reply: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        if answer := self._resp_map.get(token := reply.rpartition(".")[2]):
            self._asked[token] = subject
            answer.add_done_callback(lambda _: self._asked.pop(token, None))
        await super().publish(subject, payload, reply, headers)

    async def _process_err(self, err_msg: str) -> None:
        """A refused request would otherwise look like a time-out."""
        if denied := _DENIED.search(err_msg):
            verb = "publish" if denied[1].lower() == "publish" else "subscribe"
            # nats-py's parser has put the subject in lower case.
            refused = {t: s for t, s in self._asked.items() if s.lower() == denied[2].lower()}
            subject = next(iter(refused.values()), denied[2])
            problem = f"this NATS user may not {verb} to {subject}"
            logger.error(f"{problem}; see its permissions", subject=subject)
            for token in refused:
                if (answer := self._resp_map.get(token)) and not answer.done():
                    answer.set_exception(Denied(problem))
        await super()._process_err(err_msg)

    def fail_requests(self) -> None:
        """They would otherwise wait out their time-outs on a link that is gone."""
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
