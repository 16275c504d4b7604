"""HMAC-SHA256, and the Standard Webhooks specification's use of it. Pure."""

import binascii
import hmac
import secrets
from base64 import b64decode, b64encode
from datetime import datetime

from handrail_schemas.errors import Invalid
from handrail_schemas.limits import WEBHOOK_AGE_SECONDS

PREFIX = "whsec_"


def mac(key: bytes, *parts: bytes) -> bytes:
    return hmac.digest(key, b"".join(parts), "sha256")


def same(given: str | None, wanted: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), wanted.encode())


def is_fresh(seconds: object, now: datetime, most: float = WEBHOOK_AGE_SECONDS) -> bool:
    try:
        return abs(float(str(seconds)) - now.timestamp()) <= most
    except ValueError:
        return False


def new_secret() -> str:
    return PREFIX + b64encode(secrets.token_bytes(32)).decode()


def standard(secret: str, id: str, timestamp: str, body: bytes) -> str:
    encoded = secret.removeprefix(PREFIX)
    try:
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except binascii.Error:
        raise Invalid(f"signing_secret: write it as {PREFIX} and then base64.") from None
    return "v1," + b64encode(mac(key, f"{id}.{timestamp}.".encode(), body)).decode()
