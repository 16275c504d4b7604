"""Tests of merging an agent's changes into a user's folder."""

import shutil
from contextlib import suppress

import pytest

from handrail_schemas.events.snapshots import EMPTY_TREE
from handrail_workspace.changesets.atomic.transaction import FileConflictError, transaction
from handrail_workspace.changesets.merge_plan import plan_merge
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints import changes
from handrail_workspace.checkpoints.store import CheckpointGitBlobToWrite
from tests.support.folders import contents, write


def merge(store, bases, new, folder):
    with (
        transaction(store.folder.parent, folder, "test") as current,
        SnapshotReader(store) as reader,
    ):
        plan = plan_merge(reader, bases, new, folder)
        current.commit(plan.changes, reader.read)
    return plan.verbs


@pytest.fixture
def make_user_folder(workspace, recorder, tmp_path):
    """A function that returns the user's folder and a function to merge the workspace into it."""

    def make_user_folder(files):
        write(workspace, files)
        mine, bases = shutil.copytree(workspace, tmp_path / "mine"), [recorder.record()]

        def apply_changes():
            verbs = merge(recorder.store, bases, tree := recorder.record(), mine)
            bases.insert(0, tree)
            return verbs

        return mine, apply_changes

    return make_user_folder


def test_every_kind_of_change_is_applied_once(workspace, make_user_folder):
    files = {"crlf": "a\r\nb\r\n", "image": b"\0\1", "old/x": "same\n", "file": "", "folder/x": ""}
    mine, apply_changes = make_user_folder(files | {".gitattributes": "* text=auto"})
    (workspace / "old").rename(workspace / "renamed"), (workspace / "file").unlink()
    shutil.rmtree(workspace / "folder"), (workspace / "link").symlink_to("crlf")
    write(workspace, {"crlf": "a\r\nx\r\n", "image": b"\0\2", "new/é \udcff": "no newline"})
    write(workspace, {"file/inner": "", "folder": ""}), (workspace / "crlf").chmod(0o755)
    assert [len(apply_changes()) for _ in "12"] == [10, 0]
    assert contents(mine) == contents(workspace)


def test_the_users_edits_and_permissions_are_kept(workspace, make_user_folder):
    block = "a\nb\nc\nDEBUG: 0\nd\ne\nf\n"
    mine, apply_changes = make_user_folder({"conf": f"staging\n{block}production\n{block}"})
    (mine / "conf").chmod(0o600)
    write(workspace, {"conf": f"staging\n{block.replace('0', '1')}production\n{block}"})
    write(mine, {"conf": f"staging\n{block.replace('a', 'A')}production\n{block}"})
    assert [apply_changes(), apply_changes()] == [{"conf": "merged"}, {}]
    merged = block.replace("a", "A").replace("0", "1")
    assert (mine / "conf").read_text() == f"staging\n{merged}production\n{block}"
    assert (mine / "conf").stat().st_mode & 0o777 == 0o600


def test_a_second_merge_applies_the_agents_reverts_and_redoes_what_the_user_undid(
    workspace, make_user_folder
):
    mine, apply_changes = make_user_folder({"a": "1", "b": "1"})
    write(workspace, {"a": "2", "b": "2", "scratch": ""}), apply_changes()
    write(workspace, {"a": "1"}), (workspace / "scratch").unlink(), write(mine, {"b": "1"})
    assert apply_changes() == {"a": "changed", "b": "changed", "scratch": "deleted"}


def test_a_file_that_became_ignored_is_not_deleted(workspace, recorder, make_user_folder):
    mine, apply_changes = make_user_folder({"data/x": "precious"})
    before = recorder.record()
    write(workspace, {".gitignore": "data"})
    assert apply_changes() == {".gitignore": "added"}
    assert b"precious" not in changes.patch(recorder.store, before, recorder.record())
    assert contents(mine) == contents(workspace)


@pytest.mark.parametrize(
    "user_edit",
    [
        lambda mine: write(mine, {"b": "my own"}),
        lambda mine: write(mine, {"gone": "edited"}),
        lambda mine: write(mine, {"new/f": "mine too"}),
        lambda mine: write(mine, {"cli/cache": ""}),
        lambda mine: (mine / "b").unlink(),
        lambda mine: (mine / "new").symlink_to(mine.parent),
    ],
)
def test_a_conflict_changes_nothing(workspace, make_user_folder, user_edit):
    mine, apply_changes = make_user_folder({"a": "1", "b": "1", "gone": "", "cli/main": ""})
    shutil.rmtree(workspace / "cli"), (workspace / "gone").unlink()
    write(workspace, {"a": "2", "b": "2", "new/f": "", "cli": ""}), user_edit(mine)
    before = contents(mine)
    with pytest.raises(FileConflictError, match="nothing was changed"):
        apply_changes()
    assert (contents(mine), (mine.parent / "f").exists()) == (before, False)


def test_a_merge_drops_the_setuid_bit_and_keeps_private_modes(workspace, make_user_folder):
    mine, apply_changes = make_user_folder({"tool": ""})
    write(workspace, {"private/key": ""})
    for path, mode in {"tool": 0o4755, "private": 0o700, "private/key": 0o600}.items():
        (workspace / path).chmod(mode)
    apply_changes()
    modes = [(mine / path).stat().st_mode & 0o7777 for path in ("tool", "private", "private/key")]
    assert modes == [0o755, 0o700, 0o600]


def test_a_snapshot_cannot_write_into_a_git_directory(store, workspace):
    for place in ("meta/_.git/fconfig", "files/.g\u200cit/config"):
        tree = store.write(EMPTY_TREE, [CheckpointGitBlobToWrite(place, "100644", 0, [])])
        with suppress(FileConflictError):
            merge(store, [EMPTY_TREE], tree, workspace)
        assert contents(workspace) == {}
