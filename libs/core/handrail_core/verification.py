"""Verifies a conversation or an export, against the heads and keys that a user has kept."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from handrail_core.api import ConversationStoreProtocol
from handrail_schemas.errors import InvalidInputError, ResourceNotFoundError, explain
from handrail_schemas.events.hash_chain import (
    HashChainVerificationResult,
    PublicKey,
    SignedHashChainHead,
)
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import HISTORY_BYTES, MIB
from handrail_schemas.subjects import is_name

File = str | os.PathLike[str]
KeptHeads = Iterable[SignedHashChainHead] | File


def is_file(what: File) -> bool:
    """Whether `what` names a file and not a conversation. An id has no dot or slash."""
    return not (isinstance(what, str) and is_name(what)) or os.path.isfile(what)


def open_file(file: File) -> IO[bytes]:
    try:
        return open(os.path.expanduser(file), "rb")
    except OSError as error:
        raise InvalidInputError(f"Cannot read {os.fspath(file)}: {error.strerror}.") from None


async def verify_file(
    home: Path, file: File, kept: KeptHeads, keys: Sequence[str]
) -> HashChainVerificationResult:
    from handrail_core.exports.export_reader import verify

    with open_file(file) as source:
        return await verify(source, home, _heads(kept), _keys(keys))


async def verify_conversation(
    conversations: ConversationStoreProtocol, id: str, kept: KeptHeads, keys: Sequence[str]
) -> HashChainVerificationResult:
    with suppress(ResourceNotFoundError):  # the stream may have lost all of it
        id = await conversations.resolve(id)
    return await conversations.verify(id, _heads(kept), _keys(keys))


def _keys(keys: Sequence[str]) -> list[str]:
    try:
        return TypeAdapter(list[PublicKey]).validate_python(
            [key.strip() for key in ([keys] if isinstance(keys, str) else keys)]
        )
    except ValidationError:
        raise InvalidInputError(
            "A key is 44 characters of base64, as `handrail verify` prints it."
        ) from None


def _heads(kept: KeptHeads) -> list[SignedHashChainHead]:
    if not isinstance(kept, str | os.PathLike):
        return list(kept)
    with open_file(kept) as file:
        if len(data := file.read(HISTORY_BYTES + 1)) > HISTORY_BYTES:
            raise InvalidInputError(
                f"{kept} is over {HISTORY_BYTES // MIB} MiB. Pick the lines with grep."
            )
    heads = []
    for number, line in enumerate(decode(data).split("\n"), 1):
        try:
            if line.strip():
                heads.append(SignedHashChainHead.model_validate_json(line))
        except ValidationError as error:
            raise InvalidInputError(
                f"Line {number} of {kept} is not a head: {explain(error)}."
            ) from None
    return heads
