"""Linear's webhooks, and comments on the issue."""

import time
from uuid import UUID

from handrail_automation import web
from handrail_automation.sources.base import Happening, Json, Source, Thread, at, inert
from handrail_schemas.automations import Delivery
from handrail_schemas.values import canonical, digest

# Handrail chooses each comment's id, so it posts none twice and knows its own by this prefix.
OURS = "4a4d8a11"
_PASSING = ("internal error", "lock timeout", "network error")
_FIND = "query($id: ID!) { comments(filter: {id: {eq: $id}}) { nodes { id } } }"
_MAKE = "mutation($input: CommentCreateInput!) { commentCreate(input: $input) { success } }"


class Linear(Source):
    """Parses Linear's webhooks, and replies with a comment on the issue."""

    api_url = "https://api.linear.app/graphql"

    @staticmethod
    def read(delivery: Delivery, payload: Json) -> Happening:
        kind, data = at(payload, "type"), payload.get("data")
        issue = at(data, "id") if kind == "Issue" else at(data, "issueId")
        return Happening(
            key=digest(canonical(payload | {"webhookTimestamp": None})),
            event=f"{kind}.{at(payload, 'action')}",
            sender=at(payload, "actor", "id"),
            title=at(data, "title") or at(data, "issue", "title"),
            text=at(data, "body") or at(data, "description"),
            thread={"id": issue} if issue else {},
            ours=at(data, "id").startswith(OURS),
        )

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        id = str(UUID(OURS + digest(mark.encode())[-24:], version=4))
        if not (await self._call(_FIND, id=id))["comments"]["nodes"]:
            comment = {"id": id, "issueId": thread["id"], "body": inert(text)}
            if not (await self._call(_MAKE, input=comment))["commentCreate"]["success"]:
                raise web.Rejected("Linear did not make the comment.")

    async def _call(self, query: str, **variables: object) -> Json:
        personal = self.token.startswith("lin_api_")
        headers = {"Authorization": self.token if personal else f"Bearer {self.token}"}
        asked = {"query": query, "variables": variables}
        answer = await web.call(self.http, "POST", self.url, headers=headers, json=asked)
        body = answer.body if isinstance(answer.body, dict) else {}
        [error, *_] = body.get("errors") or [None]
        if answer.status == 200 and not error and isinstance(data := body.get("data"), dict):
            return data
        said = f"Linear said: {at(error, 'message') or f'HTTP {answer.status}'}"
        kind, code = at(error, "extensions", "type"), at(error, "extensions", "code")
        if kind == "ratelimited" or code == "RATELIMITED" or answer.status == 429:
            reset = answer.headers.get("X-RateLimit-Requests-Reset", "")
            wait = int(reset) / 1000 - time.time() if reset.isdecimal() else 0
            raise web.Later(said, answer.retry_after or wait)
        raise web.Later(said) if answer.status >= 500 or kind in _PASSING else web.Rejected(said)
