"""Keeps the value of a secret off the log when a person types it.

In prose the value is replaced by its mask. A command or a path is refused instead, because it
would no longer do what the person meant.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask
from handrail_core.conversations import ConversationStore
from handrail_core.secrets.saved_fingerprints import SecretFingerprintCache
from handrail_core.secrets.saved_secrets import SavedSecretValues, saved_revision
from handrail_schemas import subjects
from handrail_schemas.errors import InvalidInputError, ServiceUnavailableError
from handrail_schemas.events import payloads as p
from handrail_schemas.policy.secrets import HOLDS_A_VALUE, refuse_values_in_check
from handrail_schemas.rpc.secret_masks import TEXT_CHARS, MaskSecretsAnswer, MaskSecretsQuery

_PROSE = {
    p.UserMessagePayload: "text",
    p.UserControlReleasedPayload: "note",
    p.ApprovalDecisionPayload: "reason",
}
_EXACT = {
    p.UserToolCallPayload: "arguments",
    p.ApprovalDecisionPayload: "arguments",
    p.FileUploadPayload: "path",
    p.SettingsChange: "check",
}


@dataclass(frozen=True)
class InProcessMessageSecretMasker:
    """What a process that holds the runtimes' private key can do without asking a runtime."""

    key: Callable[[], bytes]
    mask: Callable[[MaskSecretsQuery], Awaitable[MaskSecretsAnswer]]


class SecretMaskingConversationStore(ConversationStore):
    """Conversations on the bus that mask or refuse secret values in what a user posts."""

    def __init__(self, log: EventLog, local: InProcessMessageSecretMasker | None = None) -> None:
        """Without `local`, a runtime is asked to do the masking."""
        super().__init__(log, local.key if local else None)
        self._local = local
        self.saved_fingerprints = SecretFingerprintCache(log)

    async def create(self, settings: p.ConversationCreatedPayload, id: str | None = None) -> str:
        if (check := settings.check) and await saved_revision(self.log):
            if self._secrets_key:
                await (saved := SavedSecretValues(self.log, self._secrets_key)).refresh()
                refuse_values_in_check(check, (value for _, value in saved.values))
            elif await self._masked_by_fingerprints(check) != check:
                raise InvalidInputError(f"The check {HOLDS_A_VALUE}")
        return await super().create(settings, id)

    async def append(
        self, conversation: str, payload: p.EventPayload, key: str | None = None
    ) -> int:
        prose, exact = (fields.get(type(payload), "") for fields in (_PROSE, _EXACT))
        text, arguments = getattr(payload, prose, ""), getattr(payload, exact, None)
        if text or arguments:
            has_own = await self.log.last_seq(conversation, "*.secret") > 0
            if has_own or await saved_revision(self.log):
                await self._refuse_secrets(conversation, arguments, has_own)
                if (masked := await self._masked(conversation, text, has_own)) != text:
                    payload = payload.model_copy(update={prose: masked})
        return await super().append(conversation, payload, key)

    async def _refuse_secrets(self, conversation: str, arguments: object, has_own: bool) -> None:
        text = json.dumps(arguments, ensure_ascii=False) if arguments else ""
        if await self._masked(conversation, text, has_own) != text:
            raise InvalidInputError(f"That {HOLDS_A_VALUE}")

    async def _masked(self, conversation: str, text: str, has_own: bool) -> str:
        queries = (MaskSecretsQuery(conversation=conversation, text=part) for part in _parts(text))
        try:
            return "".join([(await self._ask(query)).text for query in queries])
        except ServiceUnavailableError:
            if has_own or self._secrets_key:
                raise
        return await self._masked_by_fingerprints(text)

    async def _masked_by_fingerprints(self, text: str) -> str:
        """Mask without a runtime, so that a saved secret does not stop a tenant queueing work."""
        from handrail_workspace.masking.fingerprints import SecretFingerprintMasker

        try:
            known = await self.saved_fingerprints.current()
        except ServiceUnavailableError as error:
            raise ServiceUnavailableError(
                f"The text cannot be checked for saved secrets. {error}"
            ) from None
        masker = SecretFingerprintMasker((), known.fingerprints)
        return await asyncio.to_thread(masker.whole_text, text)

    async def _ask(self, query: MaskSecretsQuery) -> MaskSecretsAnswer:
        if self._local:
            return await self._local.mask(query)
        subject = subjects.query(self.log.tenant, "mask")
        return await ask(
            self.log.connection, "runtime", subject, query, MaskSecretsAnswer, seconds=15
        )


def _parts(text: str) -> Iterator[str]:
    """Cuts at the end of a line or a word where it can, so that it does not cut a value."""
    while len(text) > TEXT_CHARS:
        end = text.rfind("\n", 0, TEXT_CHARS) + 1 or text.rfind(" ", 0, TEXT_CHARS) + 1
        yield text[: end or TEXT_CHARS]
        text = text[end or TEXT_CHARS :]
    if text:
        yield text
