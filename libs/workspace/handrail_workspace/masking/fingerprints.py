"""Finds a secret by its fingerprint, in a process that does not have its value.

A fingerprint has a salted digest of the value. To hash the data at every position would be slow.
So it also has one bit of each of the value's first bytes, and only the positions where those bits
match are hashed. A weak value can be guessed from its fingerprint, so fingerprints are never
stored, and only a key that may be given the secret gets them.
"""

import hashlib
import hmac
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import quote

from handrail_schemas.formats.json_values import digest
from handrail_schemas.rpc.secret_masks import SecretFingerprint
from handrail_workspace.masking.masker import LINE_BYTES, SKIPPED, SecretMasker, SecretToMask

HINT_BYTES = 16
_PARITY = bytes(b"01"[byte.bit_count() % 2] for byte in range(256))


def fingerprints_of(values: Iterable[tuple[str, str]], key: bytes) -> list[SecretFingerprint]:
    """Computes fingerprints. They are stable, so that a client need not search a file twice."""
    found = []
    for name, value in values:
        lines = [line for line in value.splitlines() if len(_squeezed(line)) >= LINE_BYTES]
        forms = [value, quote(value, safe=""), json.dumps(value)[1:-1], *lines]
        for data in dict.fromkeys(map(_squeezed, forms)):
            salt = hmac.digest(key, b"fingerprint " + data, "sha256").hex()[:16]
            hint = data[:HINT_BYTES].translate(_PARITY).decode()
            salted = _digest(salt, data)
            found.append(
                SecretFingerprint(name=name, size=len(data), hint=hint, salt=salt, digest=salted)
            )
    return found


class SecretFingerprintMasker(SecretMasker):
    """A masker that also knows values by fingerprint. It finds those only whole, not in streams."""

    def __init__(
        self,
        secrets: Iterable[tuple[str, str] | SecretToMask],
        fingerprints: Sequence[SecretFingerprint],
    ) -> None:
        super().__init__(secrets)
        self._fingerprints = fingerprints
        self._overlap = max((each.size for each in fingerprints), default=1)

    def __bool__(self) -> bool:
        return bool(self.secrets or self._fingerprints)

    @property
    def search_items(self) -> Sequence[object]:
        return *self.secrets, *self._fingerprints

    @property
    def fingerprint(self) -> str:
        digests = "".join(each.digest for each in self._fingerprints)
        return digest((super().fingerprint + digests).encode())

    def filtered(self, keep: Callable[[object], bool]) -> SecretMasker:
        return SecretFingerprintMasker(
            filter(keep, self.secrets), [*filter(keep, self._fingerprints)]
        )

    def secret_name_in(self, pieces: Iterable[bytes]) -> str | None:
        found: list[SecretToMask] = []

        def searched() -> Iterator[bytes]:
            tail = b""
            for piece in pieces:
                tail = tail[-self._overlap :] + piece.translate(None, SKIPPED)
                found.extend(self._values_in(tail))
                if found:
                    return
                yield piece

        return super().secret_name_in(searched()) or next((each.name for each in found), None)

    def mask(self, data: bytes) -> bytes:
        return SecretMasker([*self.secrets, *self._values_in(data.translate(None, SKIPPED))]).mask(
            data
        )

    def _values_in(self, compacted: bytes) -> Iterator[SecretToMask]:
        bits = compacted.translate(_PARITY) if self._fingerprints else b""
        for each in self._fingerprints:
            hint, at = each.hint.encode(), -1
            while (at := bits.find(hint, at + 1)) >= 0:
                if _digest(each.salt, data := compacted[at : at + each.size]) == each.digest:
                    yield SecretToMask(each.name, data.decode(errors="replace"))
                    break


def _squeezed(text: str) -> bytes:
    return text.encode().translate(None, SKIPPED)


def _digest(salt: str, data: bytes) -> str:
    return hashlib.sha256(salt.encode() + data).hexdigest()[:32]
