"""Tests of file modes in snapshots, and of local copies of files that are not put on the bus."""

import os
import shutil
import stat

import pytest

from handrail_schemas import limits
from handrail_workspace.checkpoints import changes, layout
from handrail_workspace.checkpoints.checkout import checkout
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.checkpoints.versions import SnapshotFileVersionReader
from handrail_workspace.masking.masker import SecretMasker
from tests.support.folders import write

TOKEN = "made-up-token-7f3a9c1e5b"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def texts(store, old, new):
    versions = SnapshotFileVersionReader(store)
    return {
        path: tuple(v and (v.kind if v.kind == "folder" else versions.data(v)) for v in pair)
        for path, pair in versions.differences(old, new).items()
    }


def everything_in(store):
    objects = store.run("cat-file", "--batch-all-objects", "--batch")
    return objects + b"".join(p.read_bytes() for p in store.folder.rglob("*") if p.is_file())


def test_a_copy_has_the_modes_of_files_and_folders(workspace, copy):
    modes = {"key": 0o600, "run": 0o700, "shared": 0o664, "a/b/c": 0o444, "a/b": 0o555, "a": 0o700}
    write(workspace, dict.fromkeys(["key", "run", "shared", "a/b/c"], "text"))
    for name, mode in modes.items():
        (workspace / name).chmod(mode)
    restored = copy()
    assert {name: mode_of(restored / name) for name in modes} == modes


@pytest.mark.parametrize(
    ("path", "initial_mode", "mode"), [("d", 0o755, 0o700), ("d/f", 0o644, 0o600)]
)
def test_a_change_of_mode_alone_is_a_difference(
    workspace, recorder, store, path, initial_mode, mode
):
    write(workspace, {"d/f": "1", "d/e/g": "2"})
    (workspace / path).chmod(initial_mode)
    before = recorder.record()
    (workspace / path).chmod(mode)
    found = SnapshotFileVersionReader(store).differences(before, after := recorder.record())
    assert {name: (old.mode, new.mode) for name, (old, new) in found.items()} == {
        path: (initial_mode, mode)
    }
    assert changes.patch(store, before, after) == b""
    (workspace / path).chmod(initial_mode)
    assert recorder.record() == before


def test_a_snapshot_without_modes_can_be_read_and_reports_no_modes(
    workspace, recorder, store, tmp_path
):
    write(workspace, {"key": "1"})
    old = store.write(recorder.record(), [layout.HAS_MODES])
    (workspace / "key").chmod(0o600)
    assert SnapshotFileVersionReader(store).read(old).paths["key"].mode is None
    assert SnapshotFileVersionReader(store).differences(old, recorder.record()) == {}
    checkout(store, old, tmp_path / "copy")
    assert (tmp_path / "copy/key").read_text() == "1"


@pytest.mark.parametrize("path", ["local.ini", "sub/local.ini", "private/deep/notes.txt"])
def test_an_ignored_file_can_be_restored_and_is_never_stored_in_plain_text(
    workspace, recorder, store, path
):
    write(workspace, {".gitignore": "local.ini\nprivate/", path: TOKEN})
    first = recorder.record()
    write(workspace, {path: "oops"})
    assert recorder.may_have_changed()
    second = recorder.record()
    (workspace / path).unlink()
    assert texts(store, first, second) == {path: (TOKEN.encode(), b"oops")}
    assert texts(store, second, recorder.record()) == {path: (b"oops", None)}
    assert changes.patch(store, first, second) == b""
    assert TOKEN.encode() not in everything_in(store)


def test_a_file_that_gains_a_secret_can_be_restored(workspace, store, home):
    recorder = FolderSnapshotRecorder(
        workspace,
        store,
        home,
        checkpoint_filter=CheckpointPathFilter(masker=SecretMasker([("PAY", TOKEN)])),
    )
    trees = []
    for text in ("plain", TOKEN, "oops"):
        write(workspace, {"settings.py": text})
        trees.append(recorder.record())
    assert texts(store, *trees[:2]) == {"settings.py": (b"plain", TOKEN.encode())}
    assert texts(store, *trees[1:]) == {"settings.py": (TOKEN.encode(), b"oops")}
    assert TOKEN.encode() not in everything_in(store)


def test_files_without_a_local_copy_are_reported(workspace, store, monkeypatch):
    monkeypatch.setattr(limits, "LOCAL_COPY_FOLDER_PATHS", 5)
    names = ["node_modules/x", "small/dist/x", "small/ok", "hidden.pem", "data/key", "a.pyc"]
    names += ["tools/pyvenv.cfg", *(f"many/{n}" for n in range(6))]
    write(workspace, dict.fromkeys(names, "1") | {".gitignore": "/*\n!.gitignore"})
    write(workspace, {"large": bytes(limits.LOCAL_COPY_FILE_BYTES + 1)})
    checkpoint_filter = CheckpointPathFilter(("*.pem",), str(workspace))
    tree = FolderSnapshotRecorder(
        workspace, store, workspace / "data", checkpoint_filter=checkpoint_filter
    ).record()
    found = SnapshotFileVersionReader(store).read(tree)
    assert sorted(found.paths) == [".gitignore", "small", "small/ok"]
    assert found.unprotected == {
        "a.pyc": "ignored",
        "data": "ignored; Handrail's data folder",
        "hidden.pem": "ignored; forbidden by policy",
        "large": "ignored; over 4 MiB",
        "many": "ignored; too many ignored files",
        "node_modules": "ignored; dependencies or build output",
        "small/dist": "dependencies or build output",
        "tools": "ignored; dependencies or build output",
    }


def test_a_file_that_grows_too_large_to_copy_is_not_reported_as_deleted(workspace, recorder, store):
    write(workspace, {".gitignore": "private/", "private/db": "1"})
    before = recorder.record()
    write(workspace, {"private/db": bytes(limits.LOCAL_COPY_FILE_BYTES + 1)})
    assert texts(store, before, recorder.record()) == {}


def test_another_host_reports_ignored_files_as_unprotected(workspace, recorder, store, tmp_path):
    write(workspace, {".gitignore": "private/", "private/a": "1"})
    before = recorder.record()
    shutil.copytree(store.folder, tmp_path / "other", ignore=shutil.ignore_patterns("local"))
    other = CheckpointGitTreeStore(tmp_path / "other", store.find_git)
    after = FolderSnapshotRecorder(workspace, other, tmp_path / "data").record()
    assert SnapshotFileVersionReader(other).read(before).unprotected == {"private": "ignored"}
    assert SnapshotFileVersionReader(other).differences(before, after) == {}


def test_large_copies_are_pruned_before_small_ones(store, monkeypatch):
    monkeypatch.setattr(limits, "LOCAL_COPY_STORE_BYTES", 250_000)
    ids = [store.local.put(data) for data in (b"small", *(os.urandom(100_000) for _ in range(3)))]
    store.local.prune()
    assert store.local.read(ids[0]) == b"small"
    assert sum(map(store.local.has, ids[1:])) == 2


@pytest.mark.parametrize("ignore_file", ["../.gitignore", "../.git/info/exclude"])
def test_long_ignore_rules_are_read_to_the_end(workspace, recorder, ignore_file):
    write(workspace, {"../.git/HEAD": "", ignore_file: "# padding\n" * 200_000 + "*.private\n"})
    write(workspace, {"a.private": "", "b": ""})
    recorder.record()
    assert recorder.ignores.ignored_among(["a.private", "b"]) == {"a.private"}


def test_outer_ignore_rules_are_kept_whole_or_fail_the_checkpoint(workspace, recorder):
    rules = "".join(f"# {n:060}\nname{n}\n" for n in range(2000))
    write(workspace, {"../.git/HEAD": "", "../.gitignore": rules})
    recorder.record()
    assert recorder.ignores.outer_rules.endswith("name1999")
    write(workspace, {"../.gitignore": rules * 10})
    with pytest.raises(CheckpointError, match="ignore rules from outside the folder are over"):
        recorder.ignores.reload()


def test_a_huge_exclude_file_fails_the_checkpoint(workspace, recorder):
    write(workspace, {".git/info/exclude": ""})
    os.truncate(workspace / ".git/info/exclude", 3 * 2**30)
    with pytest.raises(CheckpointError, match=r"^.git/info/exclude is over \d+ MiB"):
        recorder.record()


@pytest.mark.parametrize("ignore_file", [".gitignore", "sub/.gitignore", "../.gitignore"])
@pytest.mark.parametrize("at_first", [True, False])
def test_huge_ignore_rules_fail_the_checkpoint_without_being_read(
    workspace, recorder, ignore_file, at_first
):
    write(workspace, {"../.git/HEAD": "", "sub/a": ""})
    if not at_first:
        recorder.record()
    write(workspace, {ignore_file: "", "sub/b": ""})
    os.truncate(workspace / ignore_file, 3 * 2**30)
    with pytest.raises(CheckpointError, match=rf"^{ignore_file} is over \d+ MiB"):
        recorder.record()
