"""Reads and masks the body of an external agent's request to its model.

Such an agent reads files and runs commands by itself, so this is the only place where the
workspace's credentials can be kept from its provider.
"""

import asyncio
import json
import re

from handrail_schemas.formats.json_values import map_strings
from handrail_schemas.limits import GUEST_BODY_BYTES, MIB
from handrail_workspace.masking.masker import SecretMasker


class InvalidExternalAgentLlmRequestError(Exception):
    """The request's body is malformed, too large or compressed."""


async def read_body(
    head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> bytes:
    if _header(head, b"expect") == b"100-continue":
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        if _header(head, b"transfer-encoding") != b"chunked":
            return await _read(reader, int(_header(head, b"content-length") or 0), before=0)
        body = bytearray()
        while size := int((await reader.readline()).partition(b";")[0], 16):
            body += await _read(reader, size, before=len(body))
            await reader.readline()
    except ValueError:
        raise InvalidExternalAgentLlmRequestError("the request's length is malformed.") from None
    return bytes(body)


def masked_body(head: bytes, body: bytes, masker: SecretMasker) -> bytes:
    """Mask the body, keeping JSON valid. A body with nothing to mask is returned unchanged."""
    if not masker:
        return body
    if _header(head, b"content-encoding") not in (b"", b"identity"):
        raise InvalidExternalAgentLlmRequestError(
            "a compressed request cannot be masked. Turn the agent's compression off."
        )
    try:
        given = json.loads(body)
        masked = map_strings(given, masker.whole_text, keys=True)
    except (ValueError, RecursionError):
        return masker.mask(body)
    return body if masked == given else json.dumps(masked).encode()


async def _read(reader: asyncio.StreamReader, size: int, before: int) -> bytes:
    if before + size > GUEST_BODY_BYTES:
        raise InvalidExternalAgentLlmRequestError(
            f"the request is over {GUEST_BODY_BYTES // MIB} MiB."
        )
    return await reader.readexactly(size)


def _header(head: bytes, name: bytes) -> bytes:
    return b",".join(each.strip() for each in re.findall(rb"\n%s:(.*)" % name, head.lower()))
