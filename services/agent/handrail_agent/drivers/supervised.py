"""A wrapper that adds the behaviour that every driver shares."""

import asyncio

from handrail_agent.drivers import retirement
from handrail_agent.drivers.interface import (
    Driver,
    Misfit,
    ModelError,
    OnText,
    Reply,
    Request,
    overdue,
)
from handrail_agent.endpoint import Endpoint
from handrail_agent.profiles import Traits
from handrail_bus import awake
from handrail_schemas import limits


class SupervisedDriver:
    """Gives each reply a deadline, and names the successor when a retired model fails."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    async def complete(self, endpoint: Endpoint, request: Request, on_text: OnText) -> Reply:
        is_title = request.purpose == "title"
        seconds = limits.TITLE_SECONDS if is_title else limits.MODEL_REPLY_SECONDS
        try:
            async with awake.timeout(seconds):
                return await self._driver.complete(endpoint, request, on_text)
        except TimeoutError:
            raise overdue(endpoint, seconds) from None
        except Misfit:
            raise
        except ModelError as error:
            # A retired name is still tried, because a proxy or a reseller may go on serving it.
            if notice := await asyncio.to_thread(retirement.notice_for, endpoint.model):
                raise error.with_cause(notice) from None
            raise

    async def describe(self, endpoint: Endpoint) -> Traits:
        return await self._driver.describe(endpoint)

    async def close(self) -> None:
        await self._driver.close()
