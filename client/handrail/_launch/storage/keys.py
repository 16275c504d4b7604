"""Keys that are generated at first use and kept in the data folder, readable only by its owner."""

import os
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import SecretStr

from handrail._launch.storage.small_files import read_whole
from handrail._settings import Settings
from handrail_common.files import replace_file
from handrail_common.locks import locked
from handrail_schemas.errors import HandrailError
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import SETTINGS_FILE_BYTES


def load_or_create(home: Path, name: str, make: Callable[[], str] = secrets.token_hex) -> str:
    path = home / "keys" / name
    with locked(home / "keys" / ".lock"):
        if not (path.exists() and decode(read_whole(path, SETTINGS_FILE_BYTES)).strip()):
            replace_file(path, f"{make()}\n".encode())
        return decode(read_whole(path, SETTINGS_FILE_BYTES)).strip()


def api_key(settings: Settings) -> str:
    key = settings.api_key
    return key.get_secret_value() if key else load_or_create(settings.home, "gateway")


def known_api_key(settings: Settings, url: str) -> str:
    """Return the key for a client to send. This machine's generated key goes only to loopback."""
    local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    if settings.api_key or (local and (settings.home / "keys" / "gateway").exists()):
        return api_key(settings)
    raise HandrailError("The gateway needs a key. Pass api_key, or set HANDRAIL_API_KEY.")


def verdict_key(settings: Settings) -> bytes:
    """The security service's private key. Its public half is left beside it for the runtime."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private = _private(settings, "verdict", settings.verdict_key)
    public = Ed25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()
    with locked(settings.home / "keys" / ".lock"):
        replace_file(settings.home / "keys" / "verdict.pub", b64encode(public) + b"\n")
    return private


def verdict_public_key(settings: Settings) -> bytes:
    if settings.verdict_public_key:
        return _raw(settings.verdict_public_key, "HANDRAIL_VERDICT_PUBLIC_KEY")
    path = settings.home / "keys" / "verdict.pub"
    try:
        return _raw(decode(read_whole(path, SETTINGS_FILE_BYTES)).strip(), str(path))
    except FileNotFoundError:
        raise HandrailError(
            "The runtime has no key to check verdicts with. Set HANDRAIL_VERDICT_PUBLIC_KEY to "
            "the contents of keys/verdict.pub in the security service's data folder."
        ) from None


def secrets_key(settings: Settings) -> bytes:
    """The runtimes' private key, which opens conversations' secrets."""
    return _private(settings, "secrets", settings.secrets_key)


def chain_key(settings: Settings) -> bytes:
    """The persisters' private key, which signs the heads of conversations' chains."""
    return _private(settings, "chain", settings.chain_key)


def automation_key(settings: Settings) -> bytes:
    """The automation service's private key, which opens the secrets of webhooks."""
    return _private(settings, "automation", settings.automation_key)


def _private(settings: Settings, name: str, given: SecretStr | None) -> bytes:
    if given:
        return _raw(given.get_secret_value(), f"HANDRAIL_{name.upper()}_KEY")
    text = load_or_create(settings.home, name, lambda: b64encode(os.urandom(32)).decode())
    return _raw(text, str(settings.home / "keys" / name))


def _raw(text: str, source: str) -> bytes:
    try:
        if len(key := b64decode(text, validate=True)) == 32:
            return key
    except ValueError:
        pass
    raise HandrailError(f"{source} is not a key. It must be 32 bytes in base64.")
