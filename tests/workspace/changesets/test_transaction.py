"""Tests of a transaction on a user's folder that is interrupted at each line of its code."""

import os
import shutil
import sys
from contextlib import suppress
from itertools import count

import pytest

from handrail_schemas.errors import HandrailError
from handrail_workspace.changesets.atomic import renames
from handrail_workspace.changesets.atomic.transaction import (
    FileConflictError,
    FolderTransactionCommitMarker,
    recover_all,
    transaction,
)
from handrail_workspace.changesets.path_state import PathChange, PathState, on_disk
from handrail_workspace.checkpoints.layout import blob_id
from tests.support.folders import contents, write
from tests.support.transaction_crashes import at_line, killed_at, leftovers

BEFORE = {"edit": "old\n", "gone": "old\n", "tree/leaf": "old\n", "run": "old\n"}
NEW = PathState("file", blob_id(b"new\n"))
STRIDE = 41
"""The quick tests interrupt once every this many lines. The slow tests try every line."""


@pytest.fixture(params=["atomic swap", "plain renames"])
def file_system(request, monkeypatch):
    """Run with and without renameat2, which NFS lacks."""
    if request.param == "plain renames":
        monkeypatch.setattr(renames, "_libc", object())


@pytest.fixture(params=[STRIDE, pytest.param(1, marks=pytest.mark.slow)])
def stride(request):
    return request.param


@pytest.fixture(autouse=True)
def _skip_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def reset(workspace, home):
    for folder in (workspace, home):
        shutil.rmtree(folder, ignore_errors=True)
    write(workspace, BEFORE)
    after = {
        "edit": NEW,
        "gone": None,
        "tree/leaf": None,
        "tree": NEW,
        "deep": PathState("folder", mode=0o500),
        "deep/file": NEW,
        "run": PathState("file", blob_id(b"old\n"), True, 0o700),
    }
    changes = [PathChange(path, on_disk(workspace, path), state) for path, state in after.items()]

    def commit():
        with transaction(home, workspace, "test") as current:
            current.commit(
                changes, lambda _: b"new\n", FolderTransactionCommitMarker(home / "receipt", "done")
            )

    return commit


def contents_before_and_after(workspace, home):
    commit = reset(workspace, home)
    before = contents(workspace)
    commit()
    after = contents(workspace)
    assert after == {
        "edit": (False, b"new\n"),
        "tree": (False, b"new\n"),
        "deep": "folder",
        "deep/file": (False, b"new\n"),
        "run": (True, b"old\n"),
    }
    assert (workspace / "deep").stat().st_mode & 0o777 == 0o500
    return before, after


def append(path):
    """Append as the user, and return whether that was possible."""
    with suppress(OSError), open(path, "a") as file:
        return bool(file.write("mine\n"))
    return False


def test_a_kill_at_any_line_ends_as_all_or_nothing(workspace, home, file_system, stride):
    before, after = contents_before_and_after(workspace, home)
    outcomes = []
    for line in count(0, stride):
        if not killed_at(line, reset(workspace, home)):
            break
        killed_at(line % 97, lambda: recover_all(home))  # The recovery may die too.
        recover_all(home)
        outcomes.append((home / "receipt").exists())
        assert contents(workspace) == (after if outcomes[-1] else before), line
        assert (leftovers(workspace, home), (home / "rescued").exists()) == ([], False), line
    assert set(outcomes) == {True, False}


@pytest.mark.parametrize("when", ["after the crash", "during the operation"])
def test_a_users_write_at_any_line_of_the_transaction_is_kept(
    workspace, home, file_system, stride, when
):
    outcomes = contents_before_and_after(workspace, home)
    for line in count(0, stride):
        commit, written = reset(workspace, home), []
        path = ("edit", "gone", "tree/leaf", "deep/file")[line // stride % 4]

        def edit(path=path, written=written):
            written.append(append(workspace / path))

        if when == "after the crash":
            if killed_at(line, commit):
                edit()
            recover_all(home)
        else:
            at_line(line, edit)
            try:
                with suppress(FileConflictError):
                    commit()
            finally:
                sys.settrace(None)
        if not written:
            break
        assert leftovers(workspace, home) == [], line
        found = contents(workspace)
        if written[0]:
            assert found[path][1].endswith(b"mine\n"), line
        others = {name for each in outcomes for name in each} - {path, path.partition("/")[0]}
        expected = outcomes[(home / "receipt").exists()]
        assert [found.get(name) for name in others] == [expected.get(name) for name in others], line
    assert line > 100


def test_a_file_that_a_program_has_open_for_writing_is_not_replaced(workspace, home):
    commit = reset(workspace, home)
    with open(workspace / "edit", "a") as file:
        with pytest.raises(FileConflictError, match="Another program is writing edit"):
            commit()
        file.write("mine\n")
    assert (workspace / "edit").read_text() == "old\nmine\n"
    assert leftovers(workspace, home) == []


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_half_way_is_undone(workspace, home, monkeypatch, failing):
    commit, real, calls = reset(workspace, home), renames._rename, count()
    before = contents(workspace)

    def rename(*arguments):
        if next(calls) == failing:
            raise PermissionError(13, "Permission denied")
        return real(*arguments)

    monkeypatch.setattr(renames, "_rename", rename)
    with pytest.raises(HandrailError, match="nothing was changed: Permission denied"):
        commit()
    assert contents(workspace) == before


def kill_halfway(workspace, home):
    for line in count(100, 5):
        assert killed_at(line, reset(workspace, home))
        if not (workspace / "gone").exists():
            return


def test_an_original_that_cannot_be_restored_is_rescued_and_reported(workspace, home):
    kill_halfway(workspace, home)
    write(workspace, {"gone": "mine", "edit": "mine"})
    [report] = recover_all(home)
    [kept] = home.glob("rescued/*/gone")
    assert f"rolled back. Another version of gone is kept in {kept.parent}." in report
    assert (kept.read_text(), (workspace / "gone").read_text()) == ("old\n", "mine")


def test_a_folder_that_was_moved_is_recovered_by_its_next_transaction(workspace, home):
    after = contents_before_and_after(workspace, home)[1]
    kill_halfway(workspace, home)
    moved = workspace.rename(workspace.with_name("moved"))
    assert recover_all(home) == []
    with transaction(home, moved, "test"):
        assert contents(moved) == after


def test_a_deleted_staging_folder_is_reported(workspace, home):
    kill_halfway(workspace, home)
    shutil.rmtree(*workspace.glob(".handrail-*"))
    before = contents(workspace)
    assert "may be half done" in recover_all(home)[0]
    assert (contents(workspace), leftovers(workspace, home)) == (before, [])


def test_recovery_leaves_a_running_transaction_alone(workspace, home):
    def read(_):
        assert recover_all(home) == []
        return b"new\n"

    reset(workspace, home)
    with transaction(home, workspace, "test") as current:
        current.commit([PathChange("new", None, NEW)], read)
    assert (workspace / "new").read_text() == "new\n"


def test_a_link_that_took_a_folders_place_is_not_followed(workspace, home, tmp_path):
    commit = reset(workspace, home)
    (workspace / "tree").rename(tmp_path / "outside")
    (workspace / "tree").symlink_to(tmp_path / "outside")
    with pytest.raises(FileConflictError):
        commit()
    assert contents(tmp_path / "outside") == {"leaf": (False, b"old\n")}
