"""Tests of `diff --apply` with forks, with moved files and after a crash."""

import shutil

import pytest

from handrail._launch.storage.large_files import atomic_file
from handrail_schemas.errors import HandrailError
from handrail_workspace.changesets.upload import place_file
from tests.support.folders import contents, write
from tests.support.services import FINISH, sh


def file_names(folder):
    return sorted(path for path, held in contents(folder).items() if held != "folder")


async def test_applying_a_fork_also_applies_its_parents_changes(
    start_conversation, workspace, tmp_path
):
    write(workspace, {"data/x": "precious"})
    clean = shutil.copytree(workspace, tmp_path / "clean")
    first = sh("echo parent > a.txt; echo data > .gitignore")
    parent = await start_conversation([first, FINISH, sh("echo fork > b.txt"), FINISH])
    await parent.run()
    fork = await start_conversation(id=await parent.fork())
    await fork.send_message("Go on.")
    await fork.run()
    assert await fork.apply_changes(clean)
    assert file_names(clean) == [".gitignore", "a.txt", "b.txt", "data/x"]

    write(workspace, {"a.txt": "the user's since the fork"})
    assert await fork.apply_changes(workspace)
    assert contents(workspace) == contents(clean) | {"a.txt": (False, b"the user's since the fork")}


async def test_a_file_moved_to_an_ignored_folder_is_not_deleted_unasked(
    start_conversation, workspace, caplog
):
    files = {"report": "r", "small": "s", "dead": "d", "old": "renamed\n" * 9}
    write(workspace, files | {".gitignore": "build\nnotes\n"})
    work = ["mkdir build notes", "mv report build", "mv small notes", "rm dead", "mv old new"]
    run = await start_conversation([*map(sh, work), FINISH], upload=True, confirm="never")
    await run.run()
    await run.apply_changes(workspace)
    assert file_names(workspace) == [".gitignore", "new", "report", "small"]
    assert "Not deleted: report, small." in caplog.text
    await run.apply_changes(workspace, delete_moved=True)
    assert file_names(workspace) == [".gitignore", "new"]


@pytest.mark.parametrize(
    "command",
    [
        "mkdir build; mv docs build",
        "sh archive.sh; rm -f other",
        "mv docs/report /tmp",
    ],
)
async def test_other_hidden_moves_do_not_delete_the_users_file(
    start_conversation, workspace, command
):
    script = "mkdir build; mv docs/report build"
    write(workspace, {".gitignore": "build", "archive.sh": script, "docs/report": "r", "dead": "d"})
    run = await start_conversation(
        [sh(command), sh("rm dead"), FINISH], upload=True, confirm="never"
    )
    await run.run()
    await run.apply_changes(workspace)
    assert file_names(workspace) == [".gitignore", "archive.sh", "docs/report"]
    await run.apply_changes(workspace, delete_moved=True)
    assert file_names(workspace) == [".gitignore", "archive.sh"]


def test_an_upload_repeated_after_a_crash_does_not_overwrite_a_later_edit(workspace, home):
    write(workspace, {"a": "old"})
    for _ in range(2):
        place_file(home, workspace, "a", b"uploaded", home / "note")
    assert contents(workspace) == {"a": (False, b"uploaded")}
    write(workspace, {"a": "mine"})
    with pytest.raises(HandrailError, match="a was edited"):
        place_file(home, workspace, "a", b"uploaded", home / "note")
    assert contents(workspace) == {"a": (False, b"mine")}


def test_an_export_in_progress_leaves_no_partial_file(workspace):
    with atomic_file(workspace / "out.zip", "export") as file:
        file.write(b"whole")
        assert file_names(workspace) == []
    assert contents(workspace) == {"out.zip": (False, b"whole")}
