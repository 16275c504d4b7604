"""Recognises a request that a client sends again, so that its task is not started twice.

OpenAI's clients send no `Idempotency-Key` of their own accord, but they number their attempts. So a
request without a key is remembered under its content, until it has been answered.
"""

from fastapi import Request

from handrail_bus.nats.records import EXPIRING_BUCKET, KeyValueRecordStore
from handrail_gateway.auth.callers import AuthenticatedCaller
from handrail_gateway.middleware.idempotency import HEADER
from handrail_gateway.openai.bodies import BaseIncomingOpenAIRequest
from handrail_schemas.formats.json_values import canonical, digest

RETRY_COUNT = "X-Stainless-Retry-Count"


class RetriedRequestConversationTracker:
    """Remembers which conversation a request started, so that a retry can rejoin it."""

    def __init__(
        self,
        caller: AuthenticatedCaller,
        api_request: BaseIncomingOpenAIRequest,
        request: Request,
        request_id: str,
    ) -> None:
        self.request_id = request_id
        self._records = KeyValueRecordStore(
            caller.tenant.conversations.log.connection, EXPIRING_BUCKET, "chat"
        )
        self._has_key = HEADER in request.headers
        self._may_be_a_retry = self._has_key or request.headers.get(RETRY_COUNT, "0") != "0"
        identity = request_id if self._has_key else [request.url.path, api_request.model_dump()]
        self._name = "turn-" + digest(canonical([caller.key_id, identity]))[-48:]

    async def earlier_attempt(self) -> tuple[str, str] | None:
        """The conversation of an earlier attempt, and the idempotency key of its message."""
        if not self._may_be_a_retry or not (data := (await self._records.get(self._name)).data):
            return None
        conversation, key = data.decode().split()
        return conversation, key

    async def remember(self, conversation: str) -> None:
        await self._records.put(self._name, f"{conversation} {self.request_id}".encode())

    async def mark_answered(self) -> None:
        """Forgets a request without a key, so that the same content counts as a new request."""
        if not self._has_key:
            await self._records.put(self._name, b"")
