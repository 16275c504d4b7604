"""Uploads a user's folder for runtimes that cannot see it, leaving its secrets out."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from handrail_common.blob_protocols import BlobStoreProtocol
from handrail_common.disk_space import data_folder
from handrail_core.api import ConversationStoreProtocol
from handrail_core.changes.diffs import CheckpointLocationSettings, checkpoint_store
from handrail_core.secrets.credential_registry import FolderCredentialHistory
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.policy.policy_file import SecurityPolicy
from handrail_schemas.rpc.queries import RuntimeSharesClientFolderQuery
from handrail_schemas.rpc.secret_masks import SecretsToExcludeFromUpload
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import CheckpointError
from handrail_workspace.checkpoints.tracker import StoredSnapshot, WorkspaceCheckpointUploader
from handrail_workspace.credentials.index import scan
from handrail_workspace.host_checks import check_folder, folder_id, read_policy
from handrail_workspace.masking.fingerprints import SecretFingerprintMasker
from handrail_workspace.masking.masker import SecretMasker


async def needs_upload(conversations: ConversationStoreProtocol, path: str) -> bool:
    """Whether the runtimes cannot see a folder. A path that is no folder here counts as theirs."""
    if not os.path.isdir(path):
        return False
    with suppress(ServiceUnavailableError):
        query = RuntimeSharesClientFolderQuery(path=path, folder_id=folder_id(Path(path)))
        return not (await conversations.check_folder_access(query)).in_place
    return True


async def upload_folder(
    settings: CheckpointLocationSettings,
    blobs: BlobStoreProtocol,
    path: str,
    secrets: SecretsToExcludeFromUpload,
    load_policy: Callable[[], SecurityPolicy],
    secrets_key: Callable[[], bytes],
) -> StoredSnapshot:
    """Store a snapshot of a folder, without the files that hold a secret or that a policy hides."""
    folder = check_folder(path, settings.home)
    with data_folder(settings.home):
        policy = load_policy().tightened_by(read_policy(folder))
        masker = await _masker(settings, folder, secrets, secrets_key)
        checkpoint_filter = CheckpointPathFilter(policy.denied_paths(writing=False), path, masker)
        store = checkpoint_store(settings, folder)
        recorder = FolderSnapshotRecorder(
            folder, store, settings.home, checkpoint_filter=checkpoint_filter
        )
        tracker = WorkspaceCheckpointUploader(recorder, blobs)
    try:
        return await tracker.snapshot(None)
    except CheckpointError as error:
        raise HandrailError(f"Cannot upload {path}: {error}.") from None
    finally:
        await tracker.close()


async def _masker(
    settings: CheckpointLocationSettings,
    folder: Path,
    secrets: SecretsToExcludeFromUpload,
    secrets_key: Callable[[], bytes],
) -> SecretMasker:
    """Cover the given secrets, the folder's credentials, and the secrets of earlier runs there."""
    history = FolderCredentialHistory(settings.home, settings.tenant, secrets_key)
    found = await asyncio.to_thread(scan, folder, settings.home)
    given, fingerprints = secrets
    return SecretFingerprintMasker([*given.items(), *history.read(folder), *found], fingerprints)
