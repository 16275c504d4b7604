"""Slack's Events API, and replies in the thread.

A delivery arrives here after `handrail_schemas.api.webhook_signatures` has verified its signature.
"""

from contextlib import suppress
from html import escape, unescape

from handrail_automation import http_client
from handrail_automation.sources.base import (
    BaseVendorWebhookAndReplyAdapter,
    Json,
    Thread,
    WebhookEvent,
    text_at,
)
from handrail_schemas.api.automations import IncomingWebhookRequest

PAGES = 50
REPLY = "handrail_reply"
_TRANSIENT_ERRORS = (
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
)
_BY_A_PERSON = ("", "thread_broadcast", "file_share")


class SlackWebhookAndReplyAdapter(BaseVendorWebhookAndReplyAdapter):
    """Parses Slack's events, and replies in the thread."""

    api_url = "https://slack.com/api"

    @staticmethod
    def read(delivery: IncomingWebhookRequest, payload: Json) -> WebhookEvent | Json:
        if payload.get("type") == "url_verification":
            return {"challenge": text_at(payload, "challenge")}
        event = payload.get("event")
        channel, ts = text_at(event, "channel"), text_at(event, "ts")
        top = text_at(event, "thread_ts") or ts
        thread = {"id": f"{channel}/{top}", "channel": channel, "top": top, "ts": ts}
        by_a_program = text_at(event, "bot_id") or text_at(event, "metadata", "event_type") == REPLY
        return WebhookEvent(
            # An app that also receives messages gets each mention twice, under two event ids.
            key=f"{channel}/{ts}" if channel and ts else text_at(payload, "event_id"),
            event=text_at(event, "type"),
            sender=text_at(event, "user"),
            text=unescape(text_at(event, "text")),
            thread=thread if channel and ts else {},
            ours=bool(by_a_program) or text_at(event, "subtype") not in _BY_A_PERSON,
        )

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        metadata = {"event_type": REPLY, "event_payload": {"mark": mark}}
        with suppress(
            http_client.PermanentHttpError
        ):  # If the token may not read the thread, post anyway.
            if await self._has(thread, metadata):
                return
        message: Json = {
            "channel": thread["channel"],
            "thread_ts": thread["top"],
            "metadata": metadata,
        }
        message |= {"text": escape(text, quote=False), "unfurl_links": False, "unfurl_media": False}
        await self._call("POST", "chat.postMessage", json=message)

    async def _has(self, thread: Thread, metadata: Json) -> bool:
        params = {"channel": thread["channel"], "ts": thread["top"], "oldest": thread["ts"]}
        params |= {"include_all_metadata": "true", "limit": "200"}
        for _ in range(PAGES):
            page = await self._call("GET", "conversations.replies", params=params)
            if any(each.get("metadata") == metadata for each in page.get("messages", ())):
                return True
            if not (cursor := text_at(page, "response_metadata", "next_cursor")):
                break
            params["cursor"] = cursor
        return False

    async def _call(self, verb: str, method: str, **options: object) -> Json:
        headers = {"Authorization": f"Bearer {self.token}"}
        answer = await http_client.call(
            self.http, verb, f"{self.url}/{method}", headers=headers, **options
        )
        if isinstance(answer.body, dict) and answer.body.get("ok"):
            return answer.body
        error = text_at(answer.body, "error") or f"HTTP {answer.status}"
        if answer.status == 429 or answer.status >= 500 or error in _TRANSIENT_ERRORS:
            raise http_client.RetryableHttpError(f"Slack said: {error}", answer.retry_after)
        raise http_client.PermanentHttpError(f"Slack said: {error}")
