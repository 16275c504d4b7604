"""Tests of saving and restoring a repository whose git history holds a secret."""

import pytest

from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.checkout import REWRITTEN, checkout
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.git_history import history_filter
from handrail_workspace.checkpoints.git_history.history_repair import PLACEHOLDER
from handrail_workspace.checkpoints.listing import list_tree
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.masking.masker import SecretMasker
from tests.support.folders import git, write

TOKEN = "made-up-token-7f3a9c1e5b"
FILLER = "".join(f"setting_{n} = {n}\n" for n in range(200))


def commit(folder, message, files):
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)


def record(workspace, store, home, *secrets):
    masker = SecretMasker([("PAY", TOKEN), *secrets])
    return FolderSnapshotRecorder(
        workspace, store, home, checkpoint_filter=CheckpointPathFilter(masker=masker)
    ).record()


def all_objects(folder):
    return git(folder, "cat-file", "--batch-all-objects", "--batch-check").splitlines()


@pytest.mark.parametrize(
    ("packed", "hash"), [(False, "sha1"), (True, "sha1"), (False, "sha256"), (True, "sha256")]
)
def test_the_repository_is_restored_valid_and_without_the_secret(
    workspace, store, home, tmp_path, packed, hash
):
    git(workspace, "init", "-q", f"--object-format={hash}")
    commit(workspace, "first", {"app/settings.py": FILLER + FILLER, "a": "1"})
    untouched = git(workspace, "rev-parse", "HEAD")
    commit(workspace, "second", {"app/settings.py": f"{FILLER}key = '{TOKEN}'\n"})
    commit(workspace, f"use {TOKEN}", {"a": "2"})
    git(workspace, "tag", "-am", "release", "v1")
    commit(workspace, "last", {"a": "3"})
    write(workspace, {"staged": TOKEN})
    git(workspace, "add", "staged")
    if packed:
        git(workspace, "gc", "-q")
    left_out = checkout(store, record(workspace, store, home), copy := tmp_path / "copy")
    assert left_out["app/settings.py"] == "holds the secret PAY"
    assert left_out[".git/objects"] == REWRITTEN
    git(copy, "fsck", "--strict", "--full")
    subjects = git(copy, "log", "--format=%s").splitlines()
    assert subjects == ["last", "use <secret:PAY>", "second", "first"]
    assert git(copy, "rev-parse", "HEAD~3") == untouched
    assert git(copy, "show", "v1:app/settings.py") == PLACEHOLDER.decode()
    for id, type, _size in map(str.split, all_objects(copy)):
        assert type == "tree" or TOKEN not in git(copy, "cat-file", type, id)
    assert git(copy, "status", "--short") == " D app/settings.py\nAD staged\n"
    commit(copy, "more", {"a": "4"})
    git(copy, "log", "-p"), git(copy, "gc", "-q"), git(copy, "fsck")


@pytest.mark.parametrize("absorbed", [True, False])
def test_superprojects_point_at_the_new_commits(workspace, store, home, tmp_path, absorbed):
    for folder in (workspace / "libs/a/inner", workspace / "libs/a", workspace):
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "-q")
    commit(workspace / "libs/a/inner", "key", {"key": TOKEN})
    git(workspace / "libs/a/inner", "rm", "-q", "key")
    commit(workspace / "libs/a/inner", "no key", {"a": "1"})
    for folder, inner in ((workspace / "libs/a", "inner"), (workspace, "libs/a")):
        git(folder, "submodule", "add", "-q", f"./{inner}", inner)
        commit(folder, "submodule", {"a": "1"})
    if absorbed:
        git(workspace, "submodule", "absorbgitdirs")
    left_out = checkout(store, record(workspace, store, home), copy := tmp_path / "copy")
    assert left_out[".git/objects"] == REWRITTEN
    for folder, inner in ((copy / "libs/a", "inner"), (copy, "libs/a")):
        assert git(folder, "rev-parse", f"HEAD:{inner}") == git(folder / inner, "rev-parse", "HEAD")
        git(folder, "fsck", "--strict", "--full")
    assert git(copy, "status", "--short") == ""


def test_rewriting_an_inner_repository_that_is_not_a_submodule_leaves_the_outer_one_unchanged(
    workspace, store, home, tmp_path
):
    git(workspace, "init", "-q")
    commit(workspace, "first", {"a": "1"})
    git(workspace, "init", "-q", "inner")
    commit(workspace / "inner", "key", {"key": TOKEN})
    left_out = checkout(store, record(workspace, store, home), copy := tmp_path / "copy")
    assert [path for path, why in left_out.items() if why == REWRITTEN] == ["inner/.git/objects"]
    assert git(copy, "rev-parse", "HEAD") == git(workspace, "rev-parse", "HEAD")


def test_a_snapshot_from_the_first_release_restores_a_valid_repository(
    workspace, store, home, tmp_path
):
    """The first release left out the objects that held a secret, but did not record which."""
    git(workspace, "init", "-q")
    commit(workspace, f"use {TOKEN}", {"a": "1"})
    commit(workspace, "second", {"key": TOKEN})
    tree = record(workspace, store, home)
    lists = [layout.tree_path(item.kind, item.path) for item in list_tree(store, tree).withheld]
    assert len(lists) == 2
    checkout(store, store.write(tree, lists), copy := tmp_path / "copy")
    git(copy, "fsck", "--strict", "--full")
    assert git(copy, "show", "HEAD:key") == PLACEHOLDER.decode()


def test_a_clean_pack_is_kept_exactly_and_searched_once_for_each_value(
    workspace, store, home, tmp_path, monkeypatch
):
    git(workspace, "init", "-q")
    commit(workspace, "first", {"a": "1"})
    git(workspace, "gc", "-q")
    searched, real = [], history_filter._search

    def counted(scratch, wanted, masker):
        searched.append([secret.name for secret in wanted.secrets])
        return real(scratch, wanted, masker)

    monkeypatch.setattr(history_filter, "_search", counted)
    record(workspace, store, home), record(workspace, store, home)
    tree = record(workspace, store, home, ("OTHER", "made-up-other-93b1d7"))
    assert searched == [["PAY"], ["OTHER"]]
    assert checkout(store, tree, copy := tmp_path / "copy") == {}
    [pack] = workspace.glob(".git/objects/pack/*.pack")
    assert (copy / pack.relative_to(workspace)).read_bytes() == pack.read_bytes()


def test_a_pack_that_cannot_be_searched_is_left_out(workspace, store, home, tmp_path):
    write(workspace, {(path := f".git/objects/pack/pack-{'0' * 40}.pack"): "not a pack"})
    assert checkout(store, record(workspace, store, home), tmp_path / "copy") == {
        path: "unreadable"
    }
