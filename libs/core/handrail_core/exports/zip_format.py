"""The stored format of an export: a ZIP archive of JSON lines and blobs. All calls here block."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Annotated, Any, Final, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import InvalidInputError, explain, one_line
from handrail_schemas.events.payloads import Digest, Name
from handrail_schemas.formats.json_values import digest, read_object
from handrail_schemas.limits import (
    EVENT_BYTES,
    EXPORT_BYTES,
    EXPORT_INDEX_BYTES,
    EXPORT_SNAPSHOTS,
    HISTORY_BYTES,
    MIB,
)

VERSION: Final = 1
ABOUT = "export.json"
LINE_BYTES = 2 * EVENT_BYTES
TOO_LARGE = f"The export is over the limit of {EXPORT_BYTES // MIB:,} MiB."
NEWER = "The export was made by a newer release. Upgrade Handrail."
_BROKEN = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError)
_UNSUPPORTED = (NotImplementedError, RuntimeError, OverflowError)

Line = TypeVar("Line", bound=BaseModel)


class ExportManifest(LazyPydanticModel):
    """The contents of export.json, which lists what an export holds."""

    format: Literal[1]
    release: str
    made_at: AwareDatetime
    conversations: Annotated[list[Name], Field(min_length=1)]
    """The conversation that was exported, and then its sub-agents."""
    missing: list[Digest] = Field(default_factory=list)
    """Blobs that events name, and that the bus did not have."""
    snapshots: Annotated[dict[Digest, Digest], Field(max_length=EXPORT_SNAPSHOTS)]
    """Maps each snapshot that an event names to an equal one that needs only the export's blobs."""


class ExportZipWriter:
    """Writes the parts of an export's ZIP file, within the size limits."""

    def __init__(self, file: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._size, self._room = 0, HISTORY_BYTES

    def lines(self, name: str, lines: Iterable[BaseModel]) -> None:
        data = b"".join(line.model_dump_json().encode() + b"\n" for line in lines)
        self._room = _room_after(self._room, len(data))
        self._add(name, data)

    def blob(self, data: bytes) -> str:
        if _blob_path(name := digest(data)) not in self._zip.NameToInfo:
            self._add(_blob_path(name), data)
        return name

    def end(self, manifest: ExportManifest) -> None:
        self._add(ABOUT, manifest.model_dump_json(indent=1).encode())

    def close(self) -> None:
        self._zip.close()

    def _add(self, name: str, data: bytes) -> None:
        self._size += len(data)
        if self._size > EXPORT_BYTES:
            raise InvalidInputError(TOO_LARGE)
        self._zip.writestr(name, data)


class ExportZipReader:
    """Reads the parts of an export's ZIP file.

    Each method raises InvalidInputError if the file is bad.
    """

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        if file.read(2) != b"PK":
            raise InvalidInputError(
                "That is not an export. Give a file that `handrail export` wrote."
            )
        with _reading("its index cannot be read, so it may be cut short"):
            self._zip = zipfile.ZipFile(_ReadSizeLimitedFile(file))
        parts = self._zip.infolist()
        if len(parts) != len(self._zip.NameToInfo):
            raise damaged("two of its parts have one name")
        if any(p.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for p in parts):
            raise damaged("it is packed with something other than deflate")
        if sum(part.file_size for part in parts) > EXPORT_BYTES:
            raise InvalidInputError(TOO_LARGE)
        self._room = HISTORY_BYTES
        with _reading(f"{ABOUT} cannot be read"):
            fields = read_object(self._whole(ABOUT))
            if isinstance(version := fields.get("format"), int) and version > VERSION:
                raise InvalidInputError(NEWER)
            self.about = ExportManifest.model_validate(fields)

    def lines(self, name: str, kind: type[Line]) -> list[Line]:
        self._room = _room_after(self._room, self._part(name).file_size)
        found = list[Line]()
        with _reading(f"{name} cannot be read"), self._zip.open(name) as part:
            while line := part.readline(LINE_BYTES):
                with _reading(f"line {len(found) + 1} of {name} cannot be read"):
                    found.append(kind.model_validate_json(line))
        return found

    def blob(self, name: str) -> bytes:
        with _reading(f"the blob {name} cannot be read"):
            if digest(data := self._whole(_blob_path(name))) != name:
                raise damaged(f"the blob {name} was changed")
        return data

    def _whole(self, name: str) -> bytes:
        if self._part(name).file_size > LINE_BYTES:
            raise damaged(f"{name} is over {LINE_BYTES // MIB} MiB")
        with self._zip.open(name) as part:
            return part.read(LINE_BYTES + 1)

    def _part(self, name: str) -> zipfile.ZipInfo:
        if name not in self._zip.NameToInfo:
            raise damaged(f"it lacks {name}")
        return self._zip.getinfo(name)


class _ReadSizeLimitedFile:
    """Refuses huge reads, because zipfile reads an index at once, whatever size that claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        if size > EXPORT_INDEX_BYTES + MIB:
            raise damaged("it has too many parts")
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def damaged(why: str) -> InvalidInputError:
    return InvalidInputError(f"The export is damaged: {one_line(why, 600).rstrip('.')}.")


@contextmanager
def _reading(why: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise damaged(f"{why} ({explain(error)})") from None
    except (*_BROKEN, *_UNSUPPORTED):
        raise damaged(why) from None


def _room_after(room: int, size: int) -> int:
    """Return the room left for logs. Writing has the same limit, so every export can be read."""
    if size > room:
        raise InvalidInputError(f"The export's logs are over {HISTORY_BYTES // MIB} MiB.")
    return room - size


def _blob_path(name: str) -> str:
    return f"blobs/{name.removeprefix('sha256:')}"
