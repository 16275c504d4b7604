"""Masks the secrets in what a person has typed. Only a holder of the runtimes' key can."""

from handrail_bus.conversations import Conversations
from handrail_bus.log import Log
from handrail_bus.session import Session
from handrail_runtime.credentials.registry import CredentialRegistry
from handrail_runtime.vault import Vault, VaultConfig
from handrail_schemas.masking_query import MaskAnswer, MaskQuery

_END = "\x03"
"""Keeps a text that merely ends as a secret begins from being taken for output that was cut."""


async def mask_typed_text(
    log: Log, config: VaultConfig, registry: CredentialRegistry, data: bytes
) -> MaskAnswer:
    query = MaskQuery.model_validate_json(data)
    session = Session(log, query.conversation, "runtime")
    session.state = await Conversations(log).load(query.conversation)
    masker = await Vault(session, log.blobs, config, registry).masker()
    return MaskAnswer(text=masker.text(query.text + _END).removesuffix(_END))
