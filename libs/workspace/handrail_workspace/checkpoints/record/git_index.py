"""Parses the paths in a git index file, with no I/O.

The agent can write that file, and git's own reader trusts it, so the file is not given to git.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

_STAT_BYTES = 40
_MODE_AT = 24
_EXTENDED = 0x4000


def read_index(index: bytes, id_bytes: int = 20) -> Iterator[tuple[int, str]]:
    """Yields the mode and path of each entry, and stops at the first malformed one."""
    with suppress(struct.error, ValueError, IndexError):
        magic, version, count = struct.unpack_from("!4sII", index)
        at, path = 12, b""
        for _ in range(count if magic == b"DIRC" else 0):
            start, at = at, at + _STAT_BYTES + id_bytes
            at += 4 if struct.unpack_from("!H", index, at)[0] & _EXTENDED else 2
            shared = b""
            if version == 4:  # An entry says how many bytes to drop from the previous path.
                drop = index[at] & 0x7F
                if index[at] & 0x80:
                    at += 1
                    drop = (drop + 1) << 7 | index[at]
                at, shared = at + 1, path[: len(path) - drop]
            end = index.index(0, at, at + 4097 - len(shared))
            path = shared + index[at:end]
            at = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
            yield struct.unpack_from("!I", index, start + _MODE_AT)[0], os.fsdecode(path)
