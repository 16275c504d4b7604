"""The rules for checkpoints, restored workspaces and queued work."""

from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import WAITING_UPLOADS
from tests.support.log_builder import LogBuilder


def with_unsaved_change():
    builder = LogBuilder.begun()
    builder.checkpoint()
    builder.reply("a")
    builder.perform("a", changed=True)
    return builder


def test_the_model_is_called_during_a_checkpoint_but_the_next_action_waits():
    builder = with_unsaved_change()
    assert builder.due() == ["think:2", "save:a"]
    builder.reply("b"), builder.verdict("b")
    assert builder.start("b").void
    assert builder.checkpoint(action_id=None).void
    assert not builder.checkpoint().void
    assert not builder.start("b").void
    assert builder.checkpoint().void, "the files are changing"


def test_a_conversation_has_finished_only_when_its_files_are_saved():
    builder = with_unsaved_change()
    builder.reply()
    assert (builder.state.status, builder.state.is_idle) == ("running", False)
    builder.checkpoint()
    assert (builder.state.status, builder.state.is_idle) == ("finished", True)


def test_lost_changes_void_a_reply_that_was_made_without_knowing_of_them():
    builder = with_unsaved_change()
    turn, heard = builder.state.turn, builder.state.inbox.count
    assert builder.restore(lost=[]).void
    assert not builder.restore().void
    assert builder.reply(turn=turn, heard=heard).void == "out of turn"


def test_lost_changes_cancel_a_finish_or_a_final_message():
    for end_run in (lambda s: s.reply("f", tool="finish"), lambda s: s.reply()):
        end_run(builder := with_unsaved_change())
        builder.restore()
        assert (builder.state.status, builder.state.actions) == ("running", [])
        assert builder.due()[0].startswith("think")


def test_events_from_a_stalled_runtime_on_a_replaced_copy_are_void():
    builder = with_unsaved_change()
    builder.restore()
    assert builder.checkpoint(copy_id=None).void
    builder.reply("b"), builder.verdict("b")
    assert builder.start("b", copy_id=None).void


def test_a_failed_checkpoint_blocks_nothing_and_leaves_the_change_unsaved():
    builder = with_unsaved_change()
    builder.checkpoint(snapshot=None, problem="the disk is full")
    builder.reply("b")
    assert not any(event.void for event in builder.perform("b"))
    assert builder.restore().payload["lost"] == ["a"]


def test_queued_lasts_until_the_service_appends_an_event_or_has_no_work():
    builder = LogBuilder.begun()
    assert builder.add("security.queued").void
    for end in (lambda: builder.add("agent.admitted"), lambda: builder.reply("a")):
        builder.add("agent.queued")
        assert (builder.state.status, builder.state.is_idle) == ("queued", False)
        end()
        assert builder.state.status == "running"
    builder.add("security.queued"), builder.add("user.pause"), builder.add("user.resume")
    assert builder.state.status == "running"


def upload(builder):
    return builder.add("user.upload", path="a/b", blob=digest(b"")).event_id


def place(builder, upload_id, **more):
    return builder.add("runtime.placed", upload_id=upload_id, path="a/b", **more)


def test_uploads_are_placed_in_order_between_actions_and_successes_reach_the_model():
    builder = LogBuilder.begun()
    builder.reply("a", "b"), builder.verdict("a"), builder.verdict("b"), builder.start("a")
    first, second = upload(builder), upload(builder)
    assert builder.due() == ["execute:a"]
    assert place(builder, first).void
    builder.observe("a")
    assert builder.due() == [f"place:{first}"]
    assert place(builder, second).void
    assert place(builder, first, copy_id="another").void
    assert not place(builder, first).void
    assert not place(builder, second, problem="No room.").void
    assert (builder.due(), builder.state.inbox.count - builder.state.inbox.heard) == (
        ["execute:b"],
        1,
    )


def test_an_upload_does_not_call_the_model_and_is_dropped_if_the_runtime_fails_on_it():
    builder = LogBuilder.begun()
    builder.reply()
    place(builder, upload(builder))
    assert (builder.state.status, builder.due()) == ("finished", [])
    work = f"place:{upload(builder)}"
    assert not builder.state.is_idle
    builder.add("runtime.error", work=work, code="internal", message="Broken.")
    assert (builder.due(), builder.state.is_idle) == ([], True)


def test_an_upload_outside_the_workspace_or_over_the_count_limit_is_void():
    builder = LogBuilder.begun()
    for path in ("../a", "/a", "a/../../b", "a//b", "a\0", "a" * 901):
        assert builder.add("user.upload", path=path, blob=digest(b"")).void
    for _ in range(WAITING_UPLOADS + 1):
        upload(builder)
    assert [bool(event.void) for event in builder.events[-2:]] == [False, True]
