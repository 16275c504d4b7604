"""Signs outgoing webhooks, as the Standard Webhooks specification says."""

import secrets
import time
from base64 import b64encode

from handrail_schemas.api.webhook_signatures import STANDARD_PREFIX, standard_signature


def new_secret() -> str:
    return STANDARD_PREFIX + b64encode(secrets.token_bytes(32)).decode()


def headers(secret: str, id: str, body: bytes) -> dict[str, str]:
    now = str(int(time.time()))
    return {
        "webhook-id": id,
        "webhook-timestamp": now,
        "webhook-signature": standard_signature(secret, id, now, body),
    }
