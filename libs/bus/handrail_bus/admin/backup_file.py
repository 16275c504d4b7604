"""Reads and writes the backup file: a line that names the format and its version, then records.

A record is one byte for its kind, four for its length, and that many bytes:

    A  JSON: when the backup began, and by which release. Once, first.
    S  JSON: a stream's configuration and state.
    D  The next piece of that stream's snapshot, as nats-server made it.
    E  The SHA-256 of all that came before this record. Once, last.
"""

import hashlib
import struct
from collections.abc import Iterator
from typing import IO, Any

from pydantic import AwareDatetime, ValidationError

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.limits import MIB

NAME = b"Handrail backup, format "
VERSION = 1
RECORD_BYTES = 8 * MIB
_HEAD = struct.Struct(">cI")


class BackupHeader(LazyPydanticModel):
    """The first record of a backup: when the backup began, and which release made it."""

    begun: AwareDatetime
    release: str


class JetStreamStreamInfo(LazyPydanticModel):
    """A stream's configuration and state, as nats-server reported them."""

    config: dict[str, Any]
    state: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.config.get("name"))


BackupRecord = BackupHeader | JetStreamStreamInfo | bytes


class BackupWriter:
    """Writes records to a backup file, and ends the file with its checksum."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        self._write(b"%s%d\n" % (NAME, VERSION))

    def add(self, record: BackupRecord) -> None:
        if isinstance(record, bytes):
            self._record(b"D", record)
        else:
            kind = b"A" if isinstance(record, BackupHeader) else b"S"
            self._record(kind, record.model_dump_json().encode())

    def end(self) -> None:
        self._record(b"E", self._digest.digest())

    def _record(self, kind: bytes, data: bytes) -> None:
        self._write(_HEAD.pack(kind, len(data)) + data)

    def _write(self, data: bytes) -> None:
        self._digest.update(data)
        self._file.write(data)


def read(file: IO[bytes]) -> Iterator[BackupRecord]:
    """Yield the records, or raise InvalidInputError.

    The checksum is checked only after the last record.
    """
    digest = hashlib.sha256(_first_line(file))
    allowed = b"A"
    while True:
        kind, size = _HEAD.unpack(head := _read_exactly(file, _HEAD.size))
        if kind not in allowed or not 0 < size <= RECORD_BYTES:
            raise damaged()
        data = _read_exactly(file, size)
        if kind == b"E":
            if data != digest.digest() or file.read(1):
                raise damaged()
            return
        digest.update(head + data)
        allowed = {b"A": b"S", b"S": b"D", b"D": b"DSE"}[kind]
        try:
            model = BackupHeader if kind == b"A" else JetStreamStreamInfo
            record = data if kind == b"D" else model.model_validate_json(data)
        except ValidationError:
            raise damaged() from None
        yield record


def damaged() -> InvalidInputError:
    return InvalidInputError("The backup is damaged. Use another copy, or an earlier backup.")


def _first_line(file: IO[bytes]) -> bytes:
    line = file.readline(len(NAME) + 8)
    version = line.removeprefix(NAME).removesuffix(b"\n")
    if not line.startswith(NAME) or not version.isdigit():
        raise InvalidInputError(
            "That is not a backup. Give a file that `handrail backup` wrote, unpacked."
        )
    if int(version) > VERSION:
        raise InvalidInputError("The backup was made by a newer release. Upgrade Handrail.")
    return line


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise InvalidInputError("The backup is cut short. Use another copy, or an earlier backup.")
    return data
