"""Verifies, deletes and prunes conversations, for both the CLI and the SDK."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO

from pydantic import TypeAdapter, ValidationError

from handrail._backends.backend import ClientBackend
from handrail._backends.nats_backend import NatsBackend
from handrail._launch import local_calls
from handrail._settings import Settings
from handrail_common.disk_space import is_using_reserve
from handrail_core.retention import pruner
from handrail_core.retention.pruner import PruneResult
from handrail_schemas.errors import Invalid, NotFound, explain
from handrail_schemas.events.hash_chain import Head, PublicKey, Verification
from handrail_schemas.events.payloads import Delete
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import HISTORY_BYTES, MIB
from handrail_schemas.subjects import is_name

File = str | os.PathLike[str]
KeptHeads = Iterable[Head] | File


def is_file(what: File) -> bool:
    """Whether `what` names a file and not a conversation. An id has no dot or slash."""
    return not (isinstance(what, str) and is_name(what)) or os.path.isfile(what)


def opened(file: File) -> IO[bytes]:
    try:
        return open(os.path.expanduser(file), "rb")
    except OSError as error:
        raise Invalid(f"Cannot read {os.fspath(file)}: {error.strerror}.") from None


async def verify_file(
    settings: Settings, file: File, kept: KeptHeads, keys: Sequence[str]
) -> Verification:
    from handrail_core.exports.export_reader import verify

    with opened(file) as source:
        return await verify(source, settings.home, _heads(kept), _keys(keys))


async def verify(
    backend: ClientBackend, id: str, kept: KeptHeads, keys: Sequence[str]
) -> Verification:
    with suppress(NotFound):  # the stream may have lost all of it
        id = await backend.conversations.resolve(id)
    return await backend.conversations.verify(id, _heads(kept), _keys(keys))


async def delete(backend: ClientBackend, id: str, record: Delete) -> Sequence[str]:
    """Delete a conversation, and return its id and the ids of its sub-agents.

    A runtime that runs as a separate service cleans up their files by itself.
    """
    gone = await backend.conversations.delete(id, record)
    if not (backend.settings.url or backend.settings.nats_url):
        await local_calls.remove_files(backend.settings, gone)
    return gone


async def prune(backend: ClientBackend) -> PruneResult | None:
    """Prune the bus and this machine's workspace copies. Returns None if only the operator may."""
    settings = backend.settings
    done: PruneResult | None
    if (
        isinstance(backend, NatsBackend)
        and not settings.nats_url
        and is_using_reserve(settings.home)
    ):
        done = await pruner.prune(backend.conversations.log, settings.retention, spare=False)
    else:
        done = await backend.prune()
    if done:
        await local_calls.remove_files(settings, done.conversations)
    return done


def _keys(keys: Sequence[str]) -> list[str]:
    try:
        return TypeAdapter(list[PublicKey]).validate_python(
            [key.strip() for key in ([keys] if isinstance(keys, str) else keys)]
        )
    except ValidationError:
        raise Invalid("A key is 44 characters of base64, as `handrail verify` prints it.") from None


def _heads(kept: KeptHeads) -> list[Head]:
    if not isinstance(kept, str | os.PathLike):
        return list(kept)
    with opened(kept) as file:
        if len(data := file.read(HISTORY_BYTES + 1)) > HISTORY_BYTES:
            raise Invalid(f"{kept} is over {HISTORY_BYTES // MIB} MiB. Pick the lines with grep.")
    heads = []
    for number, line in enumerate(decode(data).split("\n"), 1):
        try:
            heads += [Head.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise Invalid(f"Line {number} of {kept} is not a head: {explain(error)}.") from None
    return heads
