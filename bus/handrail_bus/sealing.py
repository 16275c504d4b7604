"""Secrets at rest: HPKE to the runtimes' key, so that whoever seals one cannot open any.

A sealed value names its tenant, conversation and secret. Anywhere else it does not open.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

from handrail_schemas.values import canonical

_SUITE = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.CHACHA20_POLY1305)
PADDED_TO = 256  # so that a blob's size says little of the value's


def public_half(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def seal(public: bytes, value: str, *where: str) -> bytes:
    data = value.encode()
    padded = data + bytes(-len(data) % PADDED_TO)
    return _SUITE.encrypt(padded, X25519PublicKey.from_public_bytes(public), info=_label(where))


def unseal(private: bytes, sealed: bytes, *where: str) -> str | None:
    try:
        key = X25519PrivateKey.from_private_bytes(private)
        return _SUITE.decrypt(sealed, key, info=_label(where)).rstrip(b"\0").decode()
    except (InvalidTag, ValueError):
        return None


def _label(where: tuple[str, ...]) -> bytes:
    return canonical(["handrail-secret-1", *where])
