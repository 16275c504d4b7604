"""Handles an upload: writes the file, saves a checkpoint, and only then appends `Placed`.

Until that event is on the log, the upload stays due and no action starts. So a worker that takes
over after a crash simply repeats the upload, and the model never hears of a file that was lost with
its host.
"""

import asyncio
from pathlib import Path

from handrail_bus import sealing
from handrail_bus.session import Session
from handrail_runtime.changesets.upload import place_file
from handrail_runtime.checkpoints.opening import read_if_there
from handrail_runtime.checkpoints.shipping import in_thread
from handrail_runtime.config import RuntimeConfig
from handrail_runtime.custody import Custody
from handrail_runtime.files.bounds import for_writing
from handrail_runtime.masking import Masker, UnknownMark
from handrail_runtime.outages import RETRY_SECONDS
from handrail_runtime.quarters import Quarters
from handrail_schemas.due import PlaceUpload
from handrail_schemas.errors import HandrailError, Invalid, Unavailable
from handrail_schemas.limits import FILE_BYTES
from handrail_schemas.payloads import Placed, Upload
from handrail_schemas.secrets import UPLOAD
from handrail_schemas.values import well_formed


async def place(
    work: PlaceUpload, session: Session, config: RuntimeConfig, custody: Custody, quarters: Quarters
) -> None:
    files, problem = session.state.files, ""
    upload = files.uploads[work.upload_id]
    note = config.data / "applied" / f"{session.tenant}.{session.state.id}.{work.upload_id}"
    try:
        if session.state.repository_policy is None:
            await quarters.read_policy(work)
        folder, screen = await custody.folder(), await quarters.screen()
        copy_id = files.copy_id
        rules = quarters.policy, session.state.guidance
        (await in_thread(for_writing, folder, screen, config, *rules)).check(upload.path)
        data = await _content(upload, session, config)
        data = await in_thread(_unmasked, folder, upload.path, data, screen.masker)
        await custody.survey(screen)
        await in_thread(place_file, config.data, folder, upload.path, data, note)
        if custody.changed(screen):
            await custody.save(screen)
    except Unavailable:
        await asyncio.sleep(RETRY_SECONDS)
        return
    except HandrailError as error:
        problem, copy_id = well_formed(str(error)), files.copy_id
    placed = Placed(upload_id=work.upload_id, path=upload.path, problem=problem, copy_id=copy_id)
    try:
        await session.append(placed, f"placed:{work.upload_id}", work.upload_id)
    finally:
        if work.upload_id not in files.uploads:
            note.unlink(missing_ok=True)


async def _content(upload: Upload, session: Session, config: RuntimeConfig) -> bytes:
    if (data := await session.log.blobs.get(upload.blob)) is None:
        raise Invalid("Its blob is missing.")
    if upload.sealed:
        where = session.tenant, session.state.id, UPLOAD
        data = await in_thread(sealing.unseal_bytes, config.vault.key(), data, *where)
    if data is None:
        raise Invalid("It cannot be opened. Give every runtime the same HANDRAIL_SECRETS_KEY.")
    return data


def _unmasked(root: Path, path: str, data: bytes, masker: Masker) -> bytes:
    """A file that was downloaded, edited and uploaded again must not lose its masked values."""
    if b"<secret:" not in data:
        return data
    present = read_if_there(root, path, FILE_BYTES).decode(errors="replace")
    try:
        text = masker.unmask(data.decode(errors="surrogateescape"), present)
    except UnknownMark as error:
        raise Invalid(str(error)) from None
    return text.encode(errors="surrogateescape")
