"""The NATS users of `infra/nats/authorization.conf`. Any other is assumed to have every right."""

from urllib.parse import urlsplit

from handrail_schemas.events.payloads import WORKERS

OPERATOR = "operator"
LIMITED = (*WORKERS, "persister", "automation", "gateway", "auditor")
"""These may neither make a stream nor delete a consumer."""


def user_in(url: str) -> str | None:
    try:
        name = urlsplit(url if "://" in url else f"//{url}").username
    except ValueError:
        return None
    return name if name in (OPERATOR, *LIMITED) else None


def inbox_prefix(user: str | None) -> str:
    return f"_INBOX.{user}" if user else "_INBOX"
