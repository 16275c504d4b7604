"""One request to somebody else's service, and what its failure means."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from handrail_schemas import __version__
from handrail_schemas.errors import HandrailError, Unavailable, one_line
from handrail_schemas.limits import BACK_OFF_SECONDS, DELIVERY_SECONDS, EVENT_BYTES

LONGEST_WAIT_SECONDS = 3600


class Later(Unavailable):
    def __init__(self, why: str, seconds: float = 0) -> None:
        super().__init__(why)
        self.seconds = min(max(0, seconds), LONGEST_WAIT_SECONDS)


class Rejected(HandrailError):
    """Trying again would not help."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: Any
    """None unless it is JSON."""

    @property
    def retry_after(self) -> float:
        said = self.headers.get("Retry-After", "")
        with suppress(ValueError, OverflowError):
            return (
                int(said)
                if said.isdecimal()
                else parsedate_to_datetime(said).timestamp() - time.time()
            )
        return 0


def client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        headers={"User-Agent": f"Handrail/{__version__}"},
        timeout=aiohttp.ClientTimeout(total=DELIVERY_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def call(http: aiohttp.ClientSession, method: str, url: str, **how: Any) -> Answer:
    """No redirect is followed: it could lead where nothing may be sent."""
    try:
        async with http.request(method, url, allow_redirects=False, **how) as response:
            data, body = bytearray(), None
            while len(data) < EVENT_BYTES and (piece := await response.content.readany()):
                data += piece
            with suppress(ValueError, RecursionError):
                body = json.loads(data)
            return Answer(response.status, response.headers, body)
    except (aiohttp.ClientError, OSError) as error:
        raise Later(f"No answer: {one_line(str(error) or 'it timed out', 200)}") from None


def back_off(failures: int, error: Exception) -> float:
    asked = error.seconds if isinstance(error, Later) else 0
    return max(asked, min(2.0 ** min(failures - 1, 20), BACK_OFF_SECONDS))
