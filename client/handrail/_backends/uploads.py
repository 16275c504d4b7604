"""Builds the masker that keeps secrets out of the upload of a user's folder."""

import asyncio
from functools import partial
from pathlib import Path

from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_core.secrets.credential_registry import FolderCredentialHistory
from handrail_schemas.rpc.secret_masks import KnownSecrets
from handrail_workspace.credentials.index import scan
from handrail_workspace.masking.fingerprints import FingerprintMasker
from handrail_workspace.masking.masker import SecretMasker


async def upload_masker(settings: Settings, folder: Path, secrets: KnownSecrets) -> SecretMasker:
    """Cover the given secrets, the folder's credentials, and the secrets of earlier runs there."""
    history = FolderCredentialHistory(
        settings.home, settings.tenant, partial(keys.secrets_key, settings)
    )
    found = await asyncio.to_thread(scan, folder, settings.home)
    given, fingerprints = secrets
    return FingerprintMasker([*given.items(), *history.read(folder), *found], fingerprints)
