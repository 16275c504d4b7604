"""Bringing an agent's changes into a user's folder."""

import shutil
from contextlib import suppress

import pytest

from handrail_schemas.events.snapshots import EMPTY_TREE
from handrail_workspace.changesets.atomic.transaction import FileConflict, transaction
from handrail_workspace.changesets.merge import plan_merge
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints import changes
from handrail_workspace.checkpoints.store import TreeWrite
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
def begin(workspace, recorder, tmp_path):
    """Gives the user's folder, and a way to bring into it what has happened in the workspace."""

    def begin(files):
        write(workspace, files)
        mine, bases = shutil.copytree(workspace, tmp_path / "mine"), [recorder.record()]

        def bring():
            verbs = merge(recorder.store, bases, tree := recorder.record(), mine)
            bases.insert(0, tree)
            return verbs

        return mine, bring

    return begin


def test_every_kind_of_change_is_made_once(workspace, begin):
    files = {"crlf": "a\r\nb\r\n", "image": b"\0\1", "old/x": "same\n", "file": "", "folder/x": ""}
    mine, bring = begin(files | {".gitattributes": "* text=auto"})
    (workspace / "old").rename(workspace / "renamed"), (workspace / "file").unlink()
    shutil.rmtree(workspace / "folder"), (workspace / "link").symlink_to("crlf")
    write(workspace, {"crlf": "a\r\nx\r\n", "image": b"\0\2", "new/é \udcff": "no newline"})
    write(workspace, {"file/inner": "", "folder": ""}), (workspace / "crlf").chmod(0o755)
    assert [len(bring()) for _ in "12"] == [10, 0]
    assert contents(mine) == contents(workspace)


def test_the_users_edits_and_permissions_are_kept(workspace, begin):
    block = "a\nb\nc\nDEBUG: 0\nd\ne\nf\n"
    mine, bring = begin({"conf": f"staging\n{block}production\n{block}"})
    (mine / "conf").chmod(0o600)
    write(workspace, {"conf": f"staging\n{block.replace('0', '1')}production\n{block}"})
    write(mine, {"conf": f"staging\n{block.replace('a', 'A')}production\n{block}"})
    assert [bring(), bring()] == [{"conf": "merged"}, {}]
    merged = block.replace("a", "A").replace("0", "1")
    assert (mine / "conf").read_text() == f"staging\n{merged}production\n{block}"
    assert (mine / "conf").stat().st_mode & 0o777 == 0o600


def test_a_second_merge_carries_the_agents_reverts_and_redoes_what_the_user_undid(workspace, begin):
    mine, bring = begin({"a": "1", "b": "1"})
    write(workspace, {"a": "2", "b": "2", "scratch": ""}), bring()
    write(workspace, {"a": "1"}), (workspace / "scratch").unlink(), write(mine, {"b": "1"})
    assert bring() == {"a": "changed", "b": "changed", "scratch": "deleted"}


def test_a_file_that_became_ignored_is_not_deleted(workspace, recorder, begin):
    mine, bring = begin({"data/x": "precious"})
    before = recorder.record()
    write(workspace, {".gitignore": "data"})
    assert bring() == {".gitignore": "added"}
    assert b"precious" not in changes.patch(recorder.store, before, recorder.record())
    assert contents(mine) == contents(workspace)


@pytest.mark.parametrize(
    "own",
    [
        lambda mine: write(mine, {"b": "my own"}),
        lambda mine: write(mine, {"gone": "edited"}),
        lambda mine: write(mine, {"new/f": "mine too"}),
        lambda mine: write(mine, {"cli/cache": ""}),
        lambda mine: (mine / "b").unlink(),
        lambda mine: (mine / "new").symlink_to(mine.parent),
    ],
)
def test_a_conflict_changes_nothing(workspace, begin, own):
    mine, bring = begin({"a": "1", "b": "1", "gone": "", "cli/main": ""})
    shutil.rmtree(workspace / "cli"), (workspace / "gone").unlink()
    write(workspace, {"a": "2", "b": "2", "new/f": "", "cli": ""}), own(mine)
    before = contents(mine)
    with pytest.raises(FileConflict, match="nothing was changed"):
        bring()
    assert (contents(mine), (mine.parent / "f").exists()) == (before, False)


def test_a_snapshot_sets_no_set_id_bit_and_a_private_mode_comes_along(workspace, begin):
    mine, bring = begin({"tool": ""})
    write(workspace, {"private/key": ""})
    for path, mode in {"tool": 0o4755, "private": 0o700, "private/key": 0o600}.items():
        (workspace / path).chmod(mode)
    bring()
    modes = [(mine / path).stat().st_mode & 0o7777 for path in ("tool", "private", "private/key")]
    assert modes == [0o755, 0o700, 0o600]


def test_a_snapshot_cannot_write_into_a_git_directory(store, workspace):
    for place in ("meta/_.git/fconfig", "files/.g\u200cit/config"):
        tree = store.write(EMPTY_TREE, [TreeWrite(place, "100644", 0, [])])
        with suppress(FileConflict):
            merge(store, [EMPTY_TREE], tree, workspace)
        assert contents(workspace) == {}
