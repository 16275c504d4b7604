"""Replies of runs that share a conversation."""

from aiohttp import web

from tests.automation.vendors import Slack, hook
from tests.support.stack import FINISH, HOLD, sh
from tests.support.waiting import eventually


class Unread(Slack):
    """A Slack whose token may not read threads. It has no rate limit and drops no response."""

    def __init__(self):
        super().__init__()
        self._blocked_until, self._lost_one, self.refused = 0, True, None

    def answer(self, request, body):
        if request.path == "/conversations.replies":
            return {"ok": False, "error": "missing_scope"}
        if body["text"] == self.refused:
            return web.Response(status=503)
        return super().answer(request, body)


async def have(office, *statuses):
    async def reached():
        return tuple(run["status"] for run in await office.runs()) == statuses

    await eventually(reached)


async def test_runs_that_end_together_reply_once_though_the_thread_is_unread(office, workspace):
    await office.open([sh(HOLD), FINISH], replicas=1)
    await hook(office, slack := Unread(), "slack", conversation={"workspace": str(workspace)})
    for text in ("please", "please, and this"):
        await office.send(*slack.delivery(text))
    await have(office, "running", "running")
    (workspace / "go").touch()
    await office.settled(2)
    assert len(slack.replies) == 1


async def test_a_later_result_waits_for_an_earlier_one(office):
    await office.open(["First.", "Second."], replicas=1)
    await hook(office, slack := Unread(), "slack")
    slack.refused = "First."
    await office.send(*slack.delivery("please"))
    await have(office, "reporting")
    await office.send(*slack.delivery("please, again"))
    await have(office, "reporting", "reporting")
    slack.refused = None
    await office.settled(2)
    assert [text for _, text in slack.replies] == ["First.", "Second."]
