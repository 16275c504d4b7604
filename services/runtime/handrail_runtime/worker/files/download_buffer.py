"""Buffers the answer to a file query while it is written and fetched."""

import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.limits import DOWNLOAD_BYTES, INLINE_BYTES, MIB
from handrail_workspace.masking.masker import SecretMasker, StreamingSecretMasker

PIECE_BYTES = INLINE_BYTES * 3 // 4  # it travels in base64


class WorkspaceFileDownloadBuffer:
    """Holds one answer of limited size, in memory or in an unnamed temporary file."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self.masked = False
        self._folder = folder
        self.file = tempfile.SpooledTemporaryFile(PIECE_BYTES, dir=str(folder))  # noqa: SIM115

    def new_buffer(self) -> "WorkspaceFileDownloadBuffer":
        return WorkspaceFileDownloadBuffer(self._folder)

    def write(self, data: bytes) -> int:
        """Fails once the buffer is closed, which ends a thread whose answer nobody waits for."""
        check_size(self.size + len(data))
        self.size += len(data)
        return self.file.write(data)

    def fill(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self.write(piece)

    def masking(self, pieces: Iterable[bytes], masker: SecretMasker) -> Iterator[bytes]:
        stream, before, after = StreamingSecretMasker(masker), 0, 0
        for piece in pieces:
            yield (out := stream.feed(piece))
            before, after = zlib.crc32(piece, before), zlib.crc32(out, after)
        yield (out := stream.feed(b"", final=True))
        self.masked |= before != zlib.crc32(out, after)

    def read_chunk(self, offset: int) -> bytes:
        self.file.seek(min(offset, self.size))
        return self.file.read(PIECE_BYTES)

    def close(self) -> None:
        self.file.close()


def check_size(size: int) -> None:
    if size > DOWNLOAD_BYTES:
        raise InvalidInputError(
            f"That is over {DOWNLOAD_BYTES // MIB} MiB. Ask for a smaller part."
        )
