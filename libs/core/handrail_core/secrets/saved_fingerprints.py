"""The fingerprints of a tenant's saved secrets, for a process that cannot open the secrets."""

import asyncio
from contextlib import suppress

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask
from handrail_core.secrets.saved_secrets import saved_revision
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError
from handrail_schemas.rpc.secret_masks import (
    SecretFingerprintList,
    SecretFingerprintPage,
    SecretFingerprintQuery,
)

REFRESH_SECONDS = 5


class SecretFingerprintCache:
    """Fetches the fingerprints from a runtime, and keeps them in memory in case none answers."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._known = 0, SecretFingerprintList()

    async def current(self) -> SecretFingerprintList:
        """Return the fingerprints.

        Raise ServiceUnavailableError if they are stale and no runtime answers.
        """
        revision, known = self._known
        if (latest := await saved_revision(self._log)) != revision:
            known = await self._ask()
            # A secret that is replaced meanwhile moves the others from page to page.
            if await saved_revision(self._log) != latest:
                return await self.current()
            self._known = latest, known
        return known

    async def refresh(self) -> None:
        with suppress(HandrailError):
            await self.current()

    async def keep_current(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _ask(self) -> SecretFingerprintList:
        subject, found, more = (
            subjects.query(self._log.tenant, "fingerprints"),
            SecretFingerprintList(),
            True,
        )
        while more:
            query = SecretFingerprintQuery(offset=len(found.fingerprints))
            page = await ask(
                self._log.connection, "runtime", subject, query, SecretFingerprintPage, 15
            )
            found.fingerprints += page.fingerprints
            more = page.more
        return found
