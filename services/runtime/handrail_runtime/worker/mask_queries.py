"""Answers queries to mask text that a person has typed, which needs the runtimes' key."""

from contextlib import aclosing

from handrail_bus.log.event_log import EventLog
from handrail_bus.worker.session import WorkerConversationSession
from handrail_core.secrets.credential_registry import SecretsToMaskProvider
from handrail_runtime.worker.secret_resolver import ConversationSecretResolver, SecretResolverConfig
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.rpc.secret_masks import (
    PAGE_FINGERPRINTS,
    MaskSecretsAnswer,
    MaskSecretsQuery,
    SecretFingerprintPage,
    SecretFingerprintQuery,
)
from handrail_workspace.masking.fingerprints import fingerprints_of


async def mask_typed_text(
    log: EventLog, config: SecretResolverConfig, registry: SecretsToMaskProvider, data: bytes
) -> MaskSecretsAnswer:
    query = MaskSecretsQuery.model_validate_json(data)
    session = WorkerConversationSession(log, query.conversation, "runtime")
    session.state = await _state_with_every_secret(log, query.conversation)
    masker = await ConversationSecretResolver(session, log.blobs, config, registry).masker()
    return MaskSecretsAnswer(text=masker.whole_text(query.text))


async def _state_with_every_secret(log: EventLog, conversation: str) -> ConversationState:
    """Fold the log only up to its last secret, so that a long log does not delay each message."""
    state, last = ConversationState(conversation), await log.last_seq(conversation, "*.secret")
    async with aclosing(log.read(conversation)) as events:
        async for event in events:
            fold(state, event)
            if state.settings and event.seq >= last:
                break
    settings_of(state)  # This raises ResourceNotFoundError if there is no such conversation.
    return state


async def saved_fingerprints(
    config: SecretResolverConfig, registry: SecretsToMaskProvider, data: bytes
) -> SecretFingerprintPage:
    """Return a page of the saved secrets' fingerprints.

    With them a gateway can check a text while no runtime answers, and a remote client can check its
    upload.
    """
    start = SecretFingerprintQuery.model_validate_json(data).offset
    await registry.saved.refresh()
    # Sorted, because another runtime may be asked for the next page.
    every = fingerprints_of(sorted(set(registry.saved.stored)), config.key())
    end = start + PAGE_FINGERPRINTS
    return SecretFingerprintPage(fingerprints=every[start:end], more=end < len(every))
