"""Sends HTTP requests to external services, and says whether a failure is worth a retry."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from handrail_schemas import __version__
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, one_line
from handrail_schemas.limits import BACK_OFF_SECONDS, DELIVERY_SECONDS, EVENT_BYTES

LONGEST_WAIT_SECONDS = 3600


class RetryableHttpError(ServiceUnavailableError):
    """A request failed, but may succeed after `seconds`."""

    def __init__(self, why: str, seconds: float = 0) -> None:
        super().__init__(why)
        self.seconds = min(max(0, seconds), LONGEST_WAIT_SECONDS)


class PermanentHttpError(HandrailError):
    """An external service refused a request, and a retry would not help."""


@dataclass(frozen=True)
class HttpResponse:
    """An external service's HTTP response."""

    status: int
    headers: Mapping[str, str]
    body: Any
    """The parsed body, or None if the body is not JSON."""

    @property
    def retry_after(self) -> float:
        header = self.headers.get("Retry-After", "")
        with suppress(ValueError, OverflowError):
            return (
                int(header)
                if header.isdecimal()
                else parsedate_to_datetime(header).timestamp() - time.time()
            )
        return 0


def client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        headers={"User-Agent": f"Handrail/{__version__}"},
        timeout=aiohttp.ClientTimeout(total=DELIVERY_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def call(http: aiohttp.ClientSession, method: str, url: str, **options: Any) -> HttpResponse:
    """Send one request. Redirects are not followed, as one could lead to a forbidden host."""
    try:
        async with http.request(method, url, allow_redirects=False, **options) as response:
            data, body = bytearray(), None
            while len(data) < EVENT_BYTES and (piece := await response.content.readany()):
                data += piece
            with suppress(ValueError, RecursionError):
                body = json.loads(data)
            return HttpResponse(response.status, response.headers, body)
    except (aiohttp.ClientError, OSError) as error:
        raise RetryableHttpError(
            f"No answer: {one_line(str(error) or 'it timed out', 200)}"
        ) from None


def back_off(failures: int, error: Exception) -> float:
    retry_after = error.seconds if isinstance(error, RetryableHttpError) else 0
    return max(retry_after, min(2.0 ** min(failures - 1, 20), BACK_OFF_SECONDS))
