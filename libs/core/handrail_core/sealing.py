"""Encrypts stored secrets with HPKE to the runtimes' key, so sealing gives no power to unseal.

A sealed value is bound to its tenant, conversation and name, and cannot be unsealed anywhere else.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

from handrail_schemas.formats.json_values import canonical

_SUITE = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.CHACHA20_POLY1305)
PADDED_TO = 256  # Padding keeps a blob's size from revealing the length of the value.


def public_key_of(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def seal(public: bytes, value: str, *where: str) -> bytes:
    data = value.encode()
    return seal_bytes(public, data + bytes(-len(data) % PADDED_TO), *where)


def unseal(private: bytes, sealed: bytes, *where: str) -> str | None:
    data = unseal_bytes(private, sealed, *where)
    try:
        return None if data is None else data.rstrip(b"\0").decode()
    except UnicodeDecodeError:
        return None


def seal_bytes(public: bytes, data: bytes, *where: str) -> bytes:
    return _SUITE.encrypt(data, X25519PublicKey.from_public_bytes(public), info=_label(where))


def unseal_bytes(private: bytes, sealed: bytes, *where: str) -> bytes | None:
    try:
        key = X25519PrivateKey.from_private_bytes(private)
        return _SUITE.decrypt(sealed, key, info=_label(where))
    except (InvalidTag, ValueError):
        return None


def _label(where: tuple[str, ...]) -> bytes:
    return canonical(["handrail-secret-1", *where])
