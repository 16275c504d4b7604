"""Tests of the replies of runs that share a conversation."""

from aiohttp import web

from tests.automation.fake_vendors import FakeSlack, hook
from tests.support.services import BLOCKING_COMMAND, FINISH, sh
from tests.support.waiting import eventually


class SlackWithoutReadAccess(FakeSlack):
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


async def have(automation_stack, *statuses):
    async def reached():
        return tuple(run["status"] for run in await automation_stack.runs()) == statuses

    await eventually(reached)


async def test_runs_that_end_together_reply_once_though_the_thread_is_unread(
    automation_stack, workspace
):
    await automation_stack.open([sh(BLOCKING_COMMAND), FINISH], replicas=1)
    await hook(
        automation_stack,
        slack := SlackWithoutReadAccess(),
        "slack",
        conversation={"workspace": str(workspace)},
    )
    for text in ("please", "please, and this"):
        await automation_stack.send(*slack.delivery(text))
    await have(automation_stack, "running", "running")
    (workspace / "go").touch()
    await automation_stack.settled(2)
    assert len(slack.replies) == 1


async def test_a_later_result_waits_for_an_earlier_one(automation_stack):
    await automation_stack.open(["First.", "Second."], replicas=1)
    await hook(automation_stack, slack := SlackWithoutReadAccess(), "slack")
    slack.refused = "First."
    await automation_stack.send(*slack.delivery("please"))
    await have(automation_stack, "reporting")
    await automation_stack.send(*slack.delivery("please, again"))
    await have(automation_stack, "reporting", "reporting")
    slack.refused = None
    await automation_stack.settled(2)
    assert [text for _, text in slack.replies] == ["First.", "Second."]
