"""A wrapper that adds the behaviour that every driver shares."""

import asyncio

from handrail_agent.models.drivers import retirement
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelCapabilityExceededError,
    ModelDriver,
    ModelError,
    ModelReply,
    OnText,
    reply_timed_out,
)
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_common import awake_clock
from handrail_schemas import limits
from handrail_schemas.config.profiles import ModelTraits


class DeadlineModelDriver:
    """Gives each reply a deadline, and names the successor when a retired model fails."""

    def __init__(self, driver: ModelDriver) -> None:
        self._driver = driver

    async def complete(
        self, endpoint: ModelEndpoint, request: CompletionRequest, on_text: OnText
    ) -> ModelReply:
        is_title = request.purpose == "title"
        seconds = limits.TITLE_SECONDS if is_title else limits.MODEL_REPLY_SECONDS
        try:
            async with awake_clock.timeout(seconds):
                return await self._driver.complete(endpoint, request, on_text)
        except TimeoutError:
            raise reply_timed_out(endpoint, seconds) from None
        except ModelCapabilityExceededError:
            raise
        except ModelError as error:
            # A retired name is still tried, because a proxy or a reseller may go on serving it.
            if notice := await asyncio.to_thread(retirement.notice_for, endpoint.model):
                raise error.with_cause(notice) from None
            raise

    async def describe(self, endpoint: ModelEndpoint) -> ModelTraits:
        return await self._driver.describe(endpoint)

    async def close(self) -> None:
        await self._driver.close()
