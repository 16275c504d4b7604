"""Linear's webhooks, and comments on the issue.

A delivery arrives here after `handrail_schemas.api.webhook_signatures` has verified its signature.
"""

import time
from uuid import UUID

from handrail_automation import http_client
from handrail_automation.sources.base import (
    BaseVendorWebhookAndReplyAdapter,
    Json,
    Thread,
    WebhookEvent,
    inert_markdown,
    text_at,
)
from handrail_schemas.api.automations import IncomingWebhookRequest
from handrail_schemas.formats.json_values import canonical, digest

# Handrail chooses each comment's id, so it posts none twice and knows its own by this prefix.
COMMENT_ID_PREFIX = "4a4d8a11"
_TRANSIENT_ERRORS = ("internal error", "lock timeout", "network error")
_FIND = "query($id: ID!) { comments(filter: {id: {eq: $id}}) { nodes { id } } }"
_MAKE = "mutation($input: CommentCreateInput!) { commentCreate(input: $input) { success } }"


class LinearWebhookAndReplyAdapter(BaseVendorWebhookAndReplyAdapter):
    """Parses Linear's webhooks, and replies with a comment on the issue."""

    api_url = "https://api.linear.app/graphql"

    @staticmethod
    def read(delivery: IncomingWebhookRequest, payload: Json) -> WebhookEvent:
        kind, data = text_at(payload, "type"), payload.get("data")
        issue = text_at(data, "id") if kind == "Issue" else text_at(data, "issueId")
        return WebhookEvent(
            key=digest(canonical(payload | {"webhookTimestamp": None})),
            event=f"{kind}.{text_at(payload, 'action')}",
            sender=text_at(payload, "actor", "id"),
            title=text_at(data, "title") or text_at(data, "issue", "title"),
            text=text_at(data, "body") or text_at(data, "description"),
            thread={"id": issue} if issue else {},
            ours=text_at(data, "id").startswith(COMMENT_ID_PREFIX),
        )

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        id = str(UUID(COMMENT_ID_PREFIX + digest(mark.encode())[-24:], version=4))
        if not (await self._call(_FIND, id=id))["comments"]["nodes"]:
            comment = {"id": id, "issueId": thread["id"], "body": inert_markdown(text)}
            if not (await self._call(_MAKE, input=comment))["commentCreate"]["success"]:
                raise http_client.PermanentHttpError("Linear did not make the comment.")

    async def _call(self, query: str, **variables: object) -> Json:
        personal = self.token.startswith("lin_api_")
        headers = {"Authorization": self.token if personal else f"Bearer {self.token}"}
        request = {"query": query, "variables": variables}
        answer = await http_client.call(self.http, "POST", self.url, headers=headers, json=request)
        body = answer.body if isinstance(answer.body, dict) else {}
        [error, *_] = body.get("errors") or [None]
        if answer.status == 200 and not error and isinstance(data := body.get("data"), dict):
            return data
        message = f"Linear said: {text_at(error, 'message') or f'HTTP {answer.status}'}"
        kind, code = text_at(error, "extensions", "type"), text_at(error, "extensions", "code")
        if kind == "ratelimited" or code == "RATELIMITED" or answer.status == 429:
            reset = answer.headers.get("X-RateLimit-Requests-Reset", "")
            wait = int(reset) / 1000 - time.time() if reset.isdecimal() else 0
            raise http_client.RetryableHttpError(message, answer.retry_after or wait)
        raise (
            http_client.RetryableHttpError(message)
            if answer.status >= 500 or kind in _TRANSIENT_ERRORS
            else http_client.PermanentHttpError(message)
        )
