"""The interfaces of a blob store, for code that must work with any backend."""

from typing import Protocol


class BlobReaderProtocol(Protocol):
    """A store from which blobs can be read."""

    async def get(self, name: str) -> bytes | None: ...


class BlobWriterProtocol(Protocol):
    """A store to which blobs can be written."""

    async def put(self, data: bytes) -> str: ...


class BlobReaderWriterProtocol(BlobReaderProtocol, BlobWriterProtocol, Protocol):
    """A store in which blobs can be read and written."""


class BlobStoreProtocol(BlobReaderWriterProtocol, Protocol):
    """A tenant's blobs, each named by its digest."""

    async def protect(self, name: str) -> bool:
        """Protect a blob from pruning for a while. Return whether it exists."""
