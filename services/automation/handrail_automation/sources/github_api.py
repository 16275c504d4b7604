"""Calls GitHub's REST API for one repository."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from handrail_automation import http_client
from handrail_automation.sources.base import BaseVendorWebhookAndReplyAdapter, text_at

PAGES = 100
WRITE_SECONDS = 1.0  # GitHub asks for this pause between writes.
SECONDARY_SECONDS = 60
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


@dataclass
class GitHubRepositoryClient:
    """A client for one repository that handles paging, rate limits and the pause between writes."""

    source: BaseVendorWebhookAndReplyAdapter
    name: str
    _wrote: float = -WRITE_SECONDS

    async def get(self, path: str, **params: str) -> Any:
        """Return the resource, or None if it does not exist."""
        return (await self._call("GET", path, params=params)).body

    async def paginate(self, path: str, **params: str) -> AsyncIterator[Any]:
        """Yield the items of all pages. Pages go by number, as a link could leak the token."""
        for page in range(1, PAGES + 1):
            query_params = params | {"per_page": "100", "page": str(page)}
            answer = await self._call("GET", path, params=query_params)
            for item in answer.body or ():
                yield item
            if 'rel="next"' not in answer.headers.get("Link", ""):
                return

    async def write(self, path: str, method: str = "POST", **body: object) -> Any:
        await asyncio.sleep(self._wrote + WRITE_SECONDS - time.monotonic())
        self._wrote = time.monotonic()
        return (await self._call(method, path, json=body)).body

    async def _call(self, method: str, path: str, **options: object) -> http_client.HttpResponse:
        source = self.source
        headers = _HEADERS | {"Authorization": f"Bearer {source.token}"}
        url = f"{source.url}/repos/{self.name}/{path}".rstrip("/")
        answer = await http_client.call(source.http, method, url, headers=headers, **options)
        if answer.status < 300:
            return answer
        if (method, answer.status) == ("GET", 404):
            return http_client.HttpResponse(404, answer.headers, None)
        message = f"GitHub said: {text_at(answer.body, 'message') or f'HTTP {answer.status}'}"
        if answer.status in (403, 429):
            reset = answer.headers.get("X-RateLimit-Reset", "")
            if "Retry-After" in answer.headers:
                raise http_client.RetryableHttpError(message, answer.retry_after)
            if answer.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
                raise http_client.RetryableHttpError(message, int(reset) - time.time())
            if answer.status == 429 or "rate limit" in message.lower():
                raise http_client.RetryableHttpError(message, SECONDARY_SECONDS)
        raise (
            http_client.RetryableHttpError(message)
            if answer.status >= 500
            else http_client.PermanentHttpError(message)
        )
