"""Tests of the replies of runs that share a conversation."""

from aiohttp import web

from tests.automation.fake_vendors import FakeSlack, put_vendor_webhook
from tests.support.services import BLOCKING_COMMAND, FINISH, sh
from tests.support.waiting import eventually


class SlackWithoutReadAccess(FakeSlack):
    """A Slack whose token may not read threads. It has no rate limit and drops no response."""

    def __init__(self):
        super().__init__()
        self._blocked_until, self._dropped_response, self.refused = 0, True, None

    def answer(self, request, body):
        if request.path == "/conversations.replies":
            return {"ok": False, "error": "missing_scope"}
        if body["text"] == self.refused:
            return web.Response(status=503)
        return super().answer(request, body)


async def wait_for_statuses(automation_stack, *statuses):
    async def reached():
        return tuple(run["status"] for run in await automation_stack.runs()) == statuses

    await eventually(reached)


async def test_runs_that_end_together_reply_once_even_if_the_thread_cannot_be_read(
    automation_stack, workspace
):
    await automation_stack.open([sh(BLOCKING_COMMAND), FINISH], replicas=1)
    await put_vendor_webhook(
        automation_stack,
        slack := SlackWithoutReadAccess(),
        "slack",
        conversation={"workspace": str(workspace)},
    )
    for text in ("please", "please, and this"):
        await automation_stack.send(*slack.delivery(text))
    await wait_for_statuses(automation_stack, "running", "running")
    (workspace / "go").touch()
    await automation_stack.settled(2)
    assert len(slack.replies) == 1


async def test_replies_are_sent_in_the_order_of_their_runs(automation_stack):
    await automation_stack.open(["First.", "Second."], replicas=1)
    await put_vendor_webhook(automation_stack, slack := SlackWithoutReadAccess(), "slack")
    slack.refused = "First."
    await automation_stack.send(*slack.delivery("please"))
    await wait_for_statuses(automation_stack, "reporting")
    await automation_stack.send(*slack.delivery("please, again"))
    await wait_for_statuses(automation_stack, "reporting", "reporting")
    slack.refused = None
    await automation_stack.settled(2)
    assert [text for _, text in slack.replies] == ["First.", "Second."]
