"""Tests of what a snapshot contains, and of how much the recorder reads to make one."""

import mmap
import os
import shutil
import threading
from contextlib import suppress
from random import Random

import pytest

from handrail_schemas import limits
from handrail_workspace.checkpoints.checkout import checkout, items
from handrail_workspace.checkpoints.record import ignores, recorder as recording, scanner
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import CheckpointError
from tests.support.folders import contents, git, repository, write

ODD_NAMES = [
    "a b",
    '"q"',
    "back\\slash",
    "new\nline",
    ":colon",
    "*",
    "-dash",
    "é",
    "\udcff",
    ".GIT/x",
]


def test_a_folder_is_restored_byte_for_byte(workspace, copy):
    write(workspace, {name: name.encode(errors="surrogateescape") for name in ODD_NAMES})
    write(workspace, {".gitattributes": "* text=auto ident eol=lf", "crlf": "$Id$\r\n", "none": ""})
    write(workspace, {"large": Random(0).randbytes(9 * limits.MIB), "run": "#!/bin/sh"})
    (workspace / "run").chmod(0o755)
    (workspace / "empty/too").mkdir(parents=True)
    (workspace / "out").symlink_to("/etc")
    (workspace / ".gitmodules").symlink_to("nowhere")
    assert contents(copy()) == contents(workspace)


def test_git_history_is_restored_without_changing_the_repository_or_running_its_commands(
    workspace, copy, tmp_path
):
    repository(workspace, {"a": "1", ".gitattributes": "* filter=evil"})
    (workspace / "inner").mkdir()
    repository(workspace / "inner", {"b": "2"})
    git(workspace, "gc", "-q")
    git(workspace, "remote", "add", "origin", "https://me:hunter2@example.com/x")
    for setting in ("filter.evil.clean", "filter.evil.smudge", "core.fsmonitor"):
        git(workspace, "config", setting, f"touch {tmp_path}/obeyed")
    write(workspace, {".git/index.lock": ""})
    before = contents(workspace)
    restored = copy()
    assert contents(workspace) == before
    assert not (tmp_path / "obeyed").exists()
    assert not (restored / ".git/index.lock").exists()
    assert git(restored, "remote", "get-url", "origin") == "https://example.com/x\n"
    for inner in (".", "inner"):
        assert git(restored / inner, "log") == git(workspace / inner, "log")
        git(restored / inner, "fsck", "--strict")


@pytest.mark.parametrize("version", [2, 4])
def test_ignore_rules_are_those_of_git(workspace, recorder, copy, tmp_path, monkeypatch, version):
    monkeypatch.setattr(ignores, "_users_own", lambda _: b"*.mine")
    rules = {".gitignore": "\ufeffbuild/\r\n*.log\r\n!keep.log\r\n", "sub/.gitignore": "/only"}
    repository(workspace, rules)
    kept = ["keep.log", "only", "sub/build", "forced.log", "build/forced"]
    write(workspace, dict.fromkeys([*kept, "a.log", "build/x", "sub/only", "a.mine", "local"], ""))
    write(workspace, {".git/info/exclude": "local"})
    recorder.record()
    git(workspace, "add", "-f", "forced.log", "build/forced")
    git(workspace, "update-index", f"--index-version={version}")
    assert all((copy() / name).exists() for name in kept)
    left_out = ["a.log", "build/x", "sub/only", "a.mine", "local"]
    assert recorder.left_out == dict.fromkeys(left_out, "ignored")
    git(workspace, "rm", "-q", "--cached", "forced.log")
    assert not (copy() / "forced.log").exists()


@pytest.mark.parametrize(("rules", "left_out"), [("*.log", ["a.log"]), ("*", [])])
def test_an_enclosing_repositorys_ignore_rules_apply_unless_they_ignore_the_folder(
    workspace, recorder, rules, left_out
):
    git(workspace.parent, "init", "-q")
    write(workspace.parent, {".gitignore": rules})
    write(workspace, {"a.log": "", "b": ""})
    recorder.record()
    assert list(recorder.left_out) == left_out


def test_the_recorder_reports_what_it_left_out(workspace, store, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_FILE_BYTES", limits.MIB)
    monkeypatch.setattr(limits, "CHECKPOINT_DEPTH", 2)
    write(workspace, {"big": bytes(2 * limits.MIB), "data/keys/gateway": "key", "a/b/c/d": ""})
    os.mkfifo(workspace / "pipe")
    tree = FolderSnapshotRecorder(workspace, store, data=workspace / "data").record()
    assert checkout(store, tree, tmp_path / "copy") == {
        "big": "over 1 MiB",
        "data": "Handrail's data folder",
        "pipe": "not a file",
        "a/b/c": "too deep",
    }


def test_git_history_is_dropped_first_when_a_folder_is_too_large(workspace, recorder, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", 1000)
    write(workspace, {".git/objects/pack/p": bytes(2000), "a": "1"})
    recorder.record()
    assert recorder.left_out == {".git": "too large with the history"}
    write(workspace, {"b": bytes(2000)})
    with pytest.raises(CheckpointError, match="MiB that are not ignored"):
        recorder.record()


def test_a_gitignore_that_is_a_pipe_is_refused_without_blocking(workspace, recorder):
    os.mkfifo(workspace / ".gitignore")
    with pytest.raises(CheckpointError, match="is a pipe"):
        recorder.record()


def test_the_watcher_detects_changes_without_a_scan(workspace, recorder):
    write(workspace, {".gitignore": "*.log\nout/", "out/x": "", "d/f": "12345"})
    write(workspace, {"a.log": bytes(limits.LOCAL_COPY_FILE_BYTES + 1)})

    def by_mmap():
        with open(workspace / "d/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:1] = b"x"

    tree = recorder.record()
    (workspace / "d/f").read_bytes(), write(workspace, {"a.log": "more", "out/y": ""})
    assert not recorder.may_have_changed()
    for change in (by_mmap, lambda: (workspace / "d/f").chmod(0o755)):
        change()
        assert recorder.may_have_changed()
        assert tree != (tree := recorder.record())
        assert not recorder.may_have_changed()


def test_only_changed_files_are_read_even_by_the_next_process(
    workspace, recorder, store, home, monkeypatch
):
    monkeypatch.setattr(scanner, "RACY_NANOSECONDS", 0)
    write(workspace, {f"d/{n}": "old" for n in range(20)})
    recorder.record()
    read, real = [], recording.open_file
    monkeypatch.setattr(recording, "open_file", lambda r, path: read.append(path) or real(r, path))
    write(workspace, {"d/3": "newer"})
    recorder.record(), recorder.close()
    write(workspace, {"d/4": "newer"})
    FolderSnapshotRecorder(workspace, store, home).record()
    assert read == ["d/3", "d/4"]


def test_an_overflow_of_the_kernels_event_queue_loses_no_change(workspace, copy):
    write(workspace, {"a": "", "b": "", "d/last": ""})
    copy()
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        for n in range(int(setting.read()) + 1):
            os.utime(workspace / "ab"[n % 2])
    write(workspace, {"d/last": "seen"})
    assert (copy() / "d/last").read_text() == "seen"


def test_without_watches_the_recorder_scans_everything(workspace, recorder, copy, monkeypatch):
    def refuse(*_):
        raise OSError("no space")

    monkeypatch.setattr("inotify_simple.INotify.add_watch", refuse)
    copy(), write(workspace, {"a": "1"})
    assert recorder.may_have_changed()
    assert contents(copy()) == contents(workspace)


@pytest.mark.parametrize("seed", range(5))
def test_incremental_recording_gives_the_same_tree_as_a_full_scan(
    workspace, recorder, store, home, seed
):
    random = Random(seed)

    def random_path():
        return workspace.joinpath(*random.choices(["a", "b", "c"], k=random.randint(1, 3)))

    moves = [
        lambda: write(workspace, {random_path(): random.randbytes(2)}),
        lambda: write(workspace, {random_path(): random.randbytes(2)}),
        lambda: random_path().mkdir(parents=True),
        lambda: random_path().rename(random_path()),
        lambda: random_path().symlink_to("nowhere"),
        lambda: random_path().unlink(),
        lambda: (random_path() / ".git").mkdir(),
        lambda: shutil.rmtree(random_path()),
        lambda: write(
            random_path().parent, {".gitignore": random.choice(["a", "b/", "/c", "!a", ""])}
        ),
    ]
    for _ in range(15):
        for move in random.choices(moves, k=random.randint(1, 12)):
            with suppress(OSError):
                move()
        assert recorder.record() == FolderSnapshotRecorder(workspace, store, home).record()


def test_a_folder_that_is_swapped_for_a_link_never_leads_outside(workspace, recorder, tmp_path):
    write(tmp_path, {"outside/f": "private", "outside/only-outside": ""})
    write(workspace, {"real/f": "public"})
    (workspace / "link").symlink_to(tmp_path / "outside")
    stop = threading.Event()

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                (
                    (workspace / name).rename(workspace / "d"),
                    (workspace / "d").rename(workspace / name),
                )

    (swapper := threading.Thread(target=swap)).start()
    trees = set()
    try:
        for _ in range(40):
            with suppress(CheckpointError):
                trees.add(recorder.record(thorough=True))
    finally:
        stop.set(), swapper.join()
    seen = [item for tree in trees for item in items(recorder.store, tree)]
    assert seen
    assert not [i for i in seen if "only-outside" in i.path or i.size == len("private")]


def test_a_nested_repository_and_a_worktree_have_rules_and_files_of_their_own(
    workspace, recorder, copy, tmp_path
):
    (main := tmp_path / "main").mkdir()
    repository(main, {".gitignore": "lib/"})
    git(main, "worktree", "add", "-q", "--detach", str(workspace))
    write(workspace, {"lib/forced": "", "lib/other": ""}), git(workspace, "add", "-f", "lib/forced")
    (workspace / "inner").mkdir()
    repository(workspace / "inner", {"lib/core.c": "", ".gitignore": "*.o", "a.o": ""})
    restored = copy()
    assert all((restored / name).exists() for name in ("lib/forced", "inner/lib/core.c"))
    assert sorted(recorder.left_out) == [".git", "inner/a.o", "lib/other"]


def test_an_ignored_folder_that_becomes_a_file_is_noticed(workspace, recorder):
    write(workspace, {".gitignore": "build/", "build/x": ""}), recorder.record()
    shutil.rmtree(workspace / "build"), write(workspace, {"build": "script"})
    assert recorder.may_have_changed()
