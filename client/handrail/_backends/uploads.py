"""Uploads a folder under the policy and with the keys that the user's settings name."""

from collections.abc import Mapping, Sequence
from functools import partial

from handrail._launch import security_config
from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_common.blob_protocols import BlobStoreProtocol
from handrail_core.files.folder_upload import upload_folder
from handrail_schemas.rpc.secret_masks import SecretFingerprint, SecretsToExcludeFromUpload
from handrail_workspace.checkpoints.tracker import StoredSnapshot


async def upload(
    settings: Settings,
    blobs: BlobStoreProtocol,
    path: str,
    secrets: Mapping[str, str],
    fingerprints: Sequence[SecretFingerprint] = (),
) -> StoredSnapshot:
    load_policy = partial(security_config.load_policy, settings)
    secrets_key = partial(keys.secrets_key, settings)
    known = SecretsToExcludeFromUpload(secrets, fingerprints)
    return await upload_folder(settings, blobs, path, known, load_policy, secrets_key)
