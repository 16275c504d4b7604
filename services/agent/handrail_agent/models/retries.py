"""Decides what follows a failed model call: a retry, a fallback model, or an error."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from handrail_agent.models.drivers.interface import ModelError
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas import limits

FIRST_WAIT_SECONDS = 0.5
TRIES_BEFORE_FALLBACK, MAX_WAIT_BEFORE_FALLBACK = 2, 10
COOLDOWN_SECONDS = 60

Cooldowns = dict[tuple[str, str], float]
"""For each model that has failed, the monotonic time until which other models are preferred."""


class ModelRetryAndFallbackPolicy:
    """Counts the model failures of one turn, and chooses between retrying and falling back."""

    def __init__(self, cooldowns: Cooldowns, notify: Callable[[str], Awaitable[None]]) -> None:
        self._cooldowns, self._notify = cooldowns, notify
        self._failures: Counter[tuple[str, str]] = Counter()
        self._given_up: set[tuple[str, str]] = set()

    def order(self, endpoints: list[ModelEndpoint]) -> list[ModelEndpoint]:
        """Returns the endpoints that are still worth trying, with those in a cooldown last."""
        now = time.monotonic()
        left: dict[tuple[str, str], ModelEndpoint] = {}
        for each in endpoints:
            left.setdefault(_key(each), each)
        keys = sorted(
            (key for key in left if key not in self._given_up),
            key=lambda key: self._cooldowns.get(key, 0) > now,
        )
        return [left[key] for key in keys] or endpoints[:1]

    async def wait_to_retry(
        self, error: ModelError, endpoint: ModelEndpoint, others: list[ModelEndpoint]
    ) -> None:
        """Returns when it is time to try again. Raises `error` if no retry or fallback is left."""
        self._failures[key := _key(endpoint)] += 1
        failures = self._failures[key]
        tries = TRIES_BEFORE_FALLBACK if others else limits.MODEL_ATTEMPTS
        max_wait = MAX_WAIT_BEFORE_FALLBACK if others else limits.RETRY_WAIT_SECONDS
        backoff = FIRST_WAIT_SECONDS * 2 ** (failures - 1) * random.uniform(1, 1.25)
        wait = backoff if error.retry_after is None else error.retry_after
        if error.retry and failures < tries and wait <= max_wait:
            await self._notify(
                f"{error.cause}. Trying again in {wait:.1f} s ({failures} of {tries} failed)."
            )
            await asyncio.sleep(wait)
        elif others:
            self._given_up.add(key)
            self._cooldowns[key] = time.monotonic() + max(COOLDOWN_SECONDS, min(wait, 3600))
            await self._notify(f"{error.cause}. Falling back to {others[0].name}.")
        else:
            raise error


def _key(endpoint: ModelEndpoint) -> tuple[str, str]:
    return endpoint.name, endpoint.where
