"""Answers queries to mask text that a person has typed, which needs the runtimes' key."""

from handrail_bus.log.event_log import EventLog
from handrail_bus.worker.session import ConversationSession
from handrail_core.conversations import Conversations
from handrail_core.secrets.credential_registry import CredentialRegistry
from handrail_runtime.worker.vault import SecretVault, VaultConfig
from handrail_schemas.rpc.secret_masks import (
    PAGE_FINGERPRINTS,
    FingerprintPage,
    MaskAnswer,
    MaskQuery,
    SecretFingerprintQuery,
)
from handrail_workspace.masking.fingerprints import fingerprints_of


async def mask_typed_text(
    log: EventLog, config: VaultConfig, registry: CredentialRegistry, data: bytes
) -> MaskAnswer:
    query = MaskQuery.model_validate_json(data)
    session = ConversationSession(log, query.conversation, "runtime")
    session.state = await Conversations(log).load(query.conversation)
    masker = await SecretVault(session, log.blobs, config, registry).masker()
    return MaskAnswer(text=masker.whole_text(query.text))


async def saved_fingerprints(
    config: VaultConfig, registry: CredentialRegistry, data: bytes
) -> FingerprintPage:
    """Return a page of the saved secrets' fingerprints.

    With them a gateway can check a text while no runtime answers, and a remote client can check its
    upload.
    """
    start = SecretFingerprintQuery.model_validate_json(data).offset
    await registry.saved.refresh()
    # Sorted, because another runtime may be asked for the next page.
    every = fingerprints_of(sorted(set(registry.saved.stored)), config.key())
    end = start + PAGE_FINGERPRINTS
    return FingerprintPage(fingerprints=every[start:end], more=end < len(every))
