"""Checks the signature of an incoming webhook, as each source documents it."""

import binascii
import hmac
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import datetime

from handrail_schemas.api.automations import IncomingWebhookRequest, Source
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.formats.json_values import digest, read_object
from handrail_schemas.limits import WEBHOOK_AGE_SECONDS

STANDARD_PREFIX = "whsec_"
LINEAR_AGE_SECONDS = 60
NOT_GENUINE = "The signature is wrong, missing or too old."


def is_genuine(source: Source, delivery: IncomingWebhookRequest, secret: str) -> bool:
    return _CHECKS[source](delivery, secret)


def delivery_id(source: Source, delivery: IncomingWebhookRequest) -> str:
    """Identify a delivery by its signed parts, which a replay cannot change."""
    id = delivery.headers.get("webhook-id", "") if source == "standard" else ""
    return f"{delivery.address} {digest(delivery.body)} {id}"


def standard_signature(secret: str, id: str, timestamp: str, body: bytes) -> str:
    """Signs as the Standard Webhooks specification says."""
    encoded = secret.removeprefix(STANDARD_PREFIX)
    try:
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except binascii.Error:
        raise InvalidInputError(
            f"signing_secret: write it as {STANDARD_PREFIX} and then base64."
        ) from None
    signed = f"{id}.{timestamp}.".encode() + body
    return "v1," + b64encode(hmac.digest(key, signed, "sha256")).decode()


def _github(delivery: IncomingWebhookRequest, secret: str) -> bool:
    wanted = f"sha256={_hex_mac(secret, delivery.body)}"
    return _same(delivery.headers.get("x-hub-signature-256", ""), wanted)


def _slack(delivery: IncomingWebhookRequest, secret: str) -> bool:
    time = delivery.headers.get("x-slack-request-timestamp", "")
    wanted = "v0=" + _hex_mac(secret, f"v0:{time}:".encode() + delivery.body)
    signed = _same(delivery.headers.get("x-slack-signature", ""), wanted)
    return signed and _is_fresh(time, delivery.at, WEBHOOK_AGE_SECONDS)


def _linear(delivery: IncomingWebhookRequest, secret: str) -> bool:
    if not _same(delivery.headers.get("linear-signature", ""), _hex_mac(secret, delivery.body)):
        return False
    try:
        milliseconds = read_object(delivery.body).get("webhookTimestamp")
    except ValueError:
        return False
    return _is_fresh(f"{milliseconds}e-3", delivery.at, LINEAR_AGE_SECONDS)


def _standard(delivery: IncomingWebhookRequest, secret: str) -> bool:
    id, time, given = (
        delivery.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
    )
    wanted = standard_signature(secret, id, time, delivery.body)
    signed = any(_same(each, wanted) for each in given.split())
    return bool(id) and signed and _is_fresh(time, delivery.at, WEBHOOK_AGE_SECONDS)


_CHECKS: dict[Source, Callable[[IncomingWebhookRequest, str], bool]] = {
    "github": _github,
    "slack": _slack,
    "linear": _linear,
    "standard": _standard,
}


def _hex_mac(secret: str, data: bytes) -> str:
    return hmac.digest(secret.encode(), data, "sha256").hex()


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def _is_fresh(seconds: str, now: datetime, limit: float) -> bool:
    try:
        return abs(float(seconds) - now.timestamp()) <= limit
    except ValueError:
        return False
