"""Viewing a file allows overwriting it only after the model has seen the result."""

from handrail.testing import call
from tests.support.bus import wait_until_idle
from tests.support.services import FINISH, run_services, scripted_conversation, sh, tool_results


async def test_a_view_in_the_same_reply_does_not_allow_a_create(log, workspace):
    (workspace / "notes").write_text("the user's\n")
    view = call("file_editor", command="view", path="notes")
    create = call("file_editor", command="create", path="notes", file_text="new\n")
    script = [create, [view, create], sh("cat notes"), [view, create, create], FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        assert (await wait_until_idle(log, id)).status == "finished"
    unread, _, too_soon, kept, _, *replaced = tool_results(model)
    assert "View it first" in unread
    assert "before you saw" in too_soon
    assert kept.startswith("the user's")
    assert [each.split()[0] for each in replaced] == ["Replaced", "Replaced"]
    assert (workspace / "notes").read_text() == "new\n"
