"""The rules for checkpoints, restored workspaces and queued work."""

from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import WAITING_UPLOADS
from tests.support.story import Story


def with_unsaved_change():
    story = Story.begun()
    story.checkpoint()
    story.reply("a")
    story.perform("a", changed=True)
    return story


def test_the_model_thinks_during_a_checkpoint_and_the_next_action_waits_for_it():
    story = with_unsaved_change()
    assert story.due() == ["think:2", "save:a"]
    story.reply("b"), story.verdict("b")
    assert story.start("b").void
    assert story.checkpoint(action_id=None).void
    assert not story.checkpoint().void
    assert not story.start("b").void
    assert story.checkpoint().void, "the files are changing"


def test_a_conversation_has_finished_only_when_its_files_are_saved():
    story = with_unsaved_change()
    story.reply()
    assert (story.state.status, story.state.is_idle) == ("running", False)
    story.checkpoint()
    assert (story.state.status, story.state.is_idle) == ("finished", True)


def test_lost_changes_void_a_reply_that_was_made_without_knowing_of_them():
    story = with_unsaved_change()
    turn, heard = story.state.turn, story.state.inbox.count
    assert story.restore(lost=[]).void
    assert not story.restore().void
    assert story.reply(turn=turn, heard=heard).void == "out of turn"


def test_lost_changes_cancel_a_finish_or_a_final_message():
    for last_word in (lambda s: s.reply("f", tool="finish"), lambda s: s.reply()):
        last_word(story := with_unsaved_change())
        story.restore()
        assert (story.state.status, story.state.actions) == ("running", [])
        assert story.due()[0].startswith("think")


def test_events_from_a_stalled_runtime_on_a_replaced_copy_are_void():
    story = with_unsaved_change()
    story.restore()
    assert story.checkpoint(copy_id=None).void
    story.reply("b"), story.verdict("b")
    assert story.start("b", copy_id=None).void


def test_a_failed_checkpoint_blocks_nothing_and_leaves_the_change_unsaved():
    story = with_unsaved_change()
    story.checkpoint(snapshot=None, problem="the disk is full")
    story.reply("b")
    assert not any(event.void for event in story.perform("b"))
    assert story.restore().payload["lost"] == ["a"]


def test_queued_lasts_until_the_service_appends_an_event_or_has_no_work():
    story = Story.begun()
    assert story.add("security.queued").void
    for end in (lambda: story.add("agent.admitted"), lambda: story.reply("a")):
        story.add("agent.queued")
        assert (story.state.status, story.state.is_idle) == ("queued", False)
        end()
        assert story.state.status == "running"
    story.add("security.queued"), story.add("user.pause"), story.add("user.resume")
    assert story.state.status == "running"


def upload(story):
    return story.add("user.upload", path="a/b", blob=digest(b"")).event_id


def place(story, upload_id, **more):
    return story.add("runtime.placed", upload_id=upload_id, path="a/b", **more)


def test_uploads_are_placed_in_order_between_actions_and_successes_reach_the_model():
    story = Story.begun()
    story.reply("a", "b"), story.verdict("a"), story.verdict("b"), story.start("a")
    first, second = upload(story), upload(story)
    assert story.due() == ["execute:a"]
    assert place(story, first).void
    story.observe("a")
    assert story.due() == [f"place:{first}"]
    assert place(story, second).void
    assert place(story, first, copy_id="another").void
    assert not place(story, first).void
    assert not place(story, second, problem="No room.").void
    assert (story.due(), story.state.inbox.count - story.state.inbox.heard) == (["execute:b"], 1)


def test_an_upload_wakes_no_model_and_one_that_breaks_the_runtime_is_dropped():
    story = Story.begun()
    story.reply()
    place(story, upload(story))
    assert (story.state.status, story.due()) == ("finished", [])
    work = f"place:{upload(story)}"
    assert not story.state.is_idle
    story.add("runtime.error", work=work, code="internal", message="Broken.")
    assert (story.due(), story.state.is_idle) == ([], True)


def test_an_upload_outside_the_workspace_or_over_the_count_limit_is_void():
    story = Story.begun()
    for path in ("../a", "/a", "a/../../b", "a//b", "a\0", "a" * 901):
        assert story.add("user.upload", path=path, blob=digest(b"")).void
    for _ in range(WAITING_UPLOADS + 1):
        upload(story)
    assert [bool(event.void) for event in story.events[-2:]] == [False, True]
