"""Builds the masker that keeps secrets out of the upload of a user's folder."""

import asyncio
from functools import partial
from pathlib import Path

from handrail._settings import Settings
from handrail._stack import keys
from handrail_runtime.credentials.index import scan
from handrail_runtime.credentials.registry import FolderHistory
from handrail_runtime.fingerprints import FingerprintMasker
from handrail_runtime.masking import Masker
from handrail_schemas.masking_query import KnownSecrets


async def upload_masker(settings: Settings, folder: Path, secrets: KnownSecrets) -> Masker:
    """Cover the given secrets, the folder's credentials, and the secrets of earlier runs there."""
    history = FolderHistory(settings.home, settings.tenant, partial(keys.secrets_key, settings))
    found = await asyncio.to_thread(scan, folder, settings.home)
    given, fingerprints = secrets
    return FingerprintMasker([*given.items(), *history.read(folder), *found], fingerprints)
