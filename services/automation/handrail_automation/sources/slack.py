"""Slack's Events API, and replies in the thread."""

from contextlib import suppress
from html import escape, unescape

from handrail_automation import web
from handrail_automation.sources.base import Happening, Json, Source, Thread, at
from handrail_schemas.automations import Delivery

PAGES = 50
REPLY = "handrail_reply"
_PASSING = (
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
)
_BY_A_PERSON = ("", "thread_broadcast", "file_share")


class Slack(Source):
    """Parses Slack's events, and replies in the thread."""

    api_url = "https://slack.com/api"

    @staticmethod
    def read(delivery: Delivery, payload: Json) -> Happening | Json:
        if payload.get("type") == "url_verification":
            return {"challenge": at(payload, "challenge")}
        event = payload.get("event")
        channel, ts = at(event, "channel"), at(event, "ts")
        top = at(event, "thread_ts") or ts
        thread = {"id": f"{channel}/{top}", "channel": channel, "top": top, "ts": ts}
        by_a_program = at(event, "bot_id") or at(event, "metadata", "event_type") == REPLY
        return Happening(
            # An app that also receives messages gets each mention twice, under two event ids.
            key=f"{channel}/{ts}" if channel and ts else at(payload, "event_id"),
            event=at(event, "type"),
            sender=at(event, "user"),
            text=unescape(at(event, "text")),
            thread=thread if channel and ts else {},
            ours=bool(by_a_program) or at(event, "subtype") not in _BY_A_PERSON,
        )

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        metadata = {"event_type": REPLY, "event_payload": {"mark": mark}}
        with suppress(web.Rejected):  # If the token may not read the thread, post anyway.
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
        asked = {"channel": thread["channel"], "ts": thread["top"], "oldest": thread["ts"]}
        asked |= {"include_all_metadata": "true", "limit": "200"}
        for _ in range(PAGES):
            page = await self._call("GET", "conversations.replies", params=asked)
            if any(each.get("metadata") == metadata for each in page.get("messages", ())):
                return True
            if not (cursor := at(page, "response_metadata", "next_cursor")):
                break
            asked["cursor"] = cursor
        return False

    async def _call(self, verb: str, method: str, **how: object) -> Json:
        headers = {"Authorization": f"Bearer {self.token}"}
        answer = await web.call(self.http, verb, f"{self.url}/{method}", headers=headers, **how)
        if isinstance(answer.body, dict) and answer.body.get("ok"):
            return answer.body
        error = at(answer.body, "error") or f"HTTP {answer.status}"
        if answer.status == 429 or answer.status >= 500 or error in _PASSING:
            raise web.Later(f"Slack said: {error}", answer.retry_after)
        raise web.Rejected(f"Slack said: {error}")
