"""Handles an upload: writes the file, saves a checkpoint, and only then appends `placed`.

Until that event is on the log, the upload stays due and no action starts. So a worker that takes
over after a crash simply repeats the upload, and the model never hears of a file that was lost with
its host.
"""

import asyncio
from pathlib import Path

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.retry import RETRY_SECONDS
from handrail_core import sealing
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.files.access_rules import for_writing
from handrail_runtime.worker.provisioner import SandboxProvisioner
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_schemas.errors import HandrailError, InvalidInputError, ServiceUnavailableError
from handrail_schemas.events.payloads import FileUploadPayload, UploadWrittenToWorkspacePayload
from handrail_schemas.fold.due_work import WriteUploadedFileWork
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import FILE_BYTES
from handrail_schemas.policy.secrets import UPLOAD
from handrail_workspace.changesets.upload import place_file
from handrail_workspace.checkpoints.transfer import in_thread
from handrail_workspace.masking.masker import FileSecretUnmaskError, SecretMasker
from handrail_workspace.safe_open import read_if_there


async def write_upload(
    work: WriteUploadedFileWork,
    session: WorkerConversationSession,
    config: RuntimeWorkerOperatorConfig,
    workspace_sync: WorkspaceCheckpointSynchronizer,
    provisioner: SandboxProvisioner,
) -> None:
    files, problem = session.state.files, ""
    upload = files.uploads[work.upload_id]
    note = config.data / "applied" / f"{session.tenant}.{session.state.id}.{work.upload_id}"
    try:
        if session.state.repository_policy is None:
            await provisioner.read_policy(work)
        folder, checkpoint_filter = (
            await workspace_sync.locator.ensure_folder(),
            await provisioner.checkpoint_filter(),
        )
        copy_id = files.copy_id
        rules = provisioner.policy, session.state.guidance
        (await in_thread(for_writing, folder, checkpoint_filter, config, *rules)).check(upload.path)
        data = await _content(upload, session, config)
        data = await in_thread(_unmasked, folder, upload.path, data, checkpoint_filter.masker)
        await workspace_sync.record_outside_changes(checkpoint_filter)
        await in_thread(place_file, config.data, folder, upload.path, data, note)
        if workspace_sync.changed(checkpoint_filter):
            await workspace_sync.save(checkpoint_filter)
    except ServiceUnavailableError:
        await asyncio.sleep(RETRY_SECONDS)
        return
    except HandrailError as error:
        problem, copy_id = well_formed(str(error)), files.copy_id
    placed = UploadWrittenToWorkspacePayload(
        upload_id=work.upload_id, path=upload.path, problem=problem, copy_id=copy_id
    )
    try:
        await session.append(placed, f"placed:{work.upload_id}", work.upload_id)
    finally:
        if work.upload_id not in files.uploads:
            note.unlink(missing_ok=True)


async def _content(
    upload: FileUploadPayload,
    session: WorkerConversationSession,
    config: RuntimeWorkerOperatorConfig,
) -> bytes:
    if (data := await session.log.blobs.get(upload.blob)) is None:
        raise InvalidInputError("Its blob is missing.")
    if upload.sealed:
        where = session.tenant, session.state.id, UPLOAD
        data = await in_thread(sealing.unseal_bytes, config.vault.key(), data, *where)
    if data is None:
        raise InvalidInputError(
            "It cannot be opened. Give every runtime the same HANDRAIL_SECRETS_KEY."
        )
    return data


def _unmasked(root: Path, path: str, data: bytes, masker: SecretMasker) -> bytes:
    """A file that was downloaded, edited and uploaded again must not lose its masked values."""
    if b"<secret:" not in data:
        return data
    present = read_if_there(root, path, FILE_BYTES).decode(errors="replace")
    try:
        text = masker.unmask(data.decode(errors="surrogateescape"), present)
    except FileSecretUnmaskError as error:
        raise InvalidInputError(str(error)) from None
    return text.encode(errors="surrogateescape")
