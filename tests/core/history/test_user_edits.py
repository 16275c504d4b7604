"""A rewind undoes the conversation's own changes, and no others."""

import stat

import pytest

from handrail import Agent, AsyncConversation, HandrailError
from handrail.testing import ScriptedModel, call
from handrail_core.conversations import ConversationStore
from handrail_core.history import rewinds
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_schemas import limits
from tests.support.folders import contents, repository, write
from tests.support.processes import running
from tests.support.services import BLOCKING_COMMAND, FINISH, delegate, in_sequence, sh, tool_results
from tests.support.waiting import eventually

TEXT = "".join(f"line {n}\n" for n in range(1, 10))


@pytest.fixture(autouse=True)
def treat_commands_as_quick(monkeypatch):
    """Keep a command that is slow on a busy machine from counting as a long action."""
    monkeypatch.setattr(limits, "QUICK_ACTION_SECONDS", 60)


def texts(folder):
    held = contents(folder).items()
    return {p: each[1].decode() for p, each in held if each != "folder" and p[:4] != ".git"}


def preview_paths(preview):
    found = preview.model_dump(exclude={"digest"})
    return {name: each["paths"] for name, each in found.items() if each["count"]}


async def run_to_finish(start_conversation, *steps):
    run = await start_conversation([*steps, FINISH], confirm="never")
    assert (await run.run()).status == "finished"
    return run


async def test_a_rewind_keeps_the_work_of_the_user_and_of_another_conversation(
    start_conversation, workspace
):
    write(workspace, {"a.txt": TEXT, "old": "old"})
    run = await run_to_finish(
        start_conversation, sh("sed -i 1s/line/agent/ a.txt; mkdir new; touch new/made")
    )
    await run_to_finish(
        start_conversation, sh("echo other > other.txt; sed -i 5s/line/other/ a.txt")
    )
    with open(workspace / "a.txt", "a") as file:
        file.write("mine\n")
    write(workspace, {"notes.md": "notes", "new/mine": "mine"})
    (workspace / "old").unlink()

    before, events = contents(workspace), len(await run.events())
    kept, restored = ["a.txt", "new/mine", "notes.md", "old", "other.txt"], ["a.txt", "new/made"]
    assert preview_paths(await run.preview_rewind("step:0")) == {"restored": restored, "kept": kept}
    assert (contents(workspace), len(await run.events())) == (before, events)

    done = await run.rewind("step:0")
    assert (done.payload["files"], done.payload["kept"]) == (restored, kept)
    assert texts(workspace) == {
        "a.txt": TEXT.replace("line 5", "other 5") + "mine\n",
        "new/mine": "mine",
        "notes.md": "notes",
        "other.txt": "other\n",
    }


async def test_a_conflict_is_reported_and_changes_nothing(start_conversation, workspace):
    write(workspace, {"same line": TEXT, "binary": b"\0old", "deleted": "old", "plain": "old"})
    work = "sed -i 1s/line/agent/ 'same line'; echo new | tee -a binary plain made; rm deleted"
    run = await run_to_finish(start_conversation, sh(work))
    mine = {"same line": "mine\n" + TEXT[7:], "binary": "\0mine", "deleted": "mine", "made": "mine"}
    write(workspace, mine)
    before = contents(workspace)
    with pytest.raises(HandrailError, match="binary, deleted, made, same line would lose"):
        await run.rewind("step:0", unattributed="revert")
    assert (contents(workspace), (await run.summary()).status) == (before, "finished")
    await run.rewind("step:0", keep=list(mine))
    assert texts(workspace) == mine | {"plain": "old"}


async def test_changes_with_an_unknown_author_are_listed_and_need_a_choice(
    start_conversation, workspace
):
    run = await start_conversation(
        [sh(f"{BLOCKING_COMMAND}; sh -c 'echo 1 > unnamed'"), FINISH], confirm="never"
    )
    await eventually((workspace / "begun").exists)
    write(workspace, {"go": "mine"})
    await run.run()
    preview = await run.preview_rewind("step:0")
    assert "unnamed" in preview.unattributed.paths
    assert "go" not in preview.restored.paths
    with pytest.raises(HandrailError, match=r"not known who changed .*unnamed"):
        await run.rewind("step:0")
    with pytest.raises(HandrailError, match="no longer the one that you reviewed"):
        await run.rewind("step:0", unattributed="revert", reviewed="sha256:other")
    await run.rewind("step:0", unattributed="keep")
    assert texts(workspace) == {"go": "mine", "unnamed": "1\n"}
    await run.rewind("step:0", unattributed="revert")
    assert "unnamed" not in texts(workspace)


async def test_small_ignored_files_are_restored_and_the_others_are_reported(
    start_conversation, workspace
):
    repository(workspace, {".gitignore": "*.ini\n*.bin\n.env\nnotes\nnode_modules\n"})
    small = {"local.ini": "mine", ".env": "PAY_KEY=sk-made-up-0123456789abcdef", "notes/a": "a"}
    large = {"big.bin": "x" * (limits.LOCAL_COPY_FILE_BYTES + 1), "node_modules/m": "m"}
    write(workspace, small | large)
    work = "echo oops | tee local.ini new.ini node_modules/m; rm -r .env notes; echo >> big.bin"
    run = await run_to_finish(start_conversation, sh(work))
    write(workspace, {"later.ini": "later"})
    done = await run.rewind("step:0")
    assert done.payload["files"] == [".env", "local.ini", "new.ini", "notes/a"]
    assert done.payload["unprotected"] == ["big.bin", "node_modules"]
    found = texts(workspace)
    assert (len(found.pop("big.bin")), found.pop("node_modules/m")) == (
        len(large["big.bin"]) + 1,
        "oops\n",
    )
    assert found == small | {"later.ini": "later"}


async def test_a_deleted_repository_is_reported_by_a_rewind_and_restored_in_a_fork(
    start_conversation, workspace
):
    repository(workspace / "library", {"a": "a"})
    look = sh("git -C library log --format=%s")
    run = await run_to_finish(start_conversation, in_sequence(sh("rm -rf library"), look))
    done = await run.rewind("step:0")
    assert (done.payload["unprotected"], done.payload["files"]) == (["library/.git"], ["library/a"])
    fork = await start_conversation(id=await run.fork("step:0"))
    await fork.run()
    assert tool_results(start_conversation.model)[0].startswith("First")


async def test_an_unfinished_rewind_cannot_be_continued_with_other_choices(
    start_conversation, workspace, log
):
    with ScriptedModel([sh("touch a b"), FINISH]) as model:
        async with AsyncConversation(Agent(model.name, base_url=model.url), workspace) as first:
            await first.send_message("task")
            id = (await first.run()).id
    asked = await rewinds.request(ConversationStore(log), id, "step:0", unattributed="revert")
    # No runtime is running, so the rewind stays unfinished.
    await ConversationStore(log).post(id, asked)
    run = await start_conversation(id=id)
    for choices in ({"keep": ["a"]}, {"unattributed": "keep"}, {"files": False}):
        with pytest.raises(HandrailError, match="its choices cannot be changed"):
            await run.rewind("step:0", **choices)
    assert (await run.rewind("step:0")).payload["files"] == ["a", "b"]


async def test_file_modes_are_restored(start_conversation, workspace):
    write(workspace, {"key": "k", "own/inner/file": "f", "run": "r", "shared": "s"})
    (workspace / "empty").mkdir()
    modes = {"key": 0o600, "own": 0o700, "own/inner": 0o750, "own/inner/file": 0o400}
    modes |= {"run": 0o750, "shared": 0o664, "empty": 0o711}
    for path, mode in modes.items():
        (workspace / path).chmod(mode)
    run = await run_to_finish(
        start_conversation, sh("mv key moved; mv own gone; chmod 644 run shared; rmdir empty")
    )
    await run.rewind("step:0")
    found = {path: stat.S_IMODE((workspace / path).stat().st_mode) for path in contents(workspace)}
    assert found == modes


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_rewind_of_the_parent_stops_a_sub_agents_background_job(
    start_conversation, workspace, depth
):
    write(workspace, {"a.txt": "first\n"})
    job = sh("(sleep 604 & while :; do echo job >> a.txt; sleep .02; done) &")
    script = {"level 0": [job, FINISH], "level 1": [delegate("level 0"), FINISH]}
    run = await start_conversation(
        script | {"task": [delegate(f"level {depth - 1}"), FINISH]}, confirm="never"
    )
    await run.run()
    await eventually(lambda: "job" in (workspace / "a.txt").read_text())
    assert running(workspace, "sleep", "604")
    await run.rewind("step:0")
    assert (running(workspace, "sleep", "604"), texts(workspace)) == ([], {"a.txt": "first\n"})


@pytest.mark.parametrize("edit", ["true", "echo more >> new"])
async def test_a_moved_file_stays_if_its_old_path_is_kept(start_conversation, workspace, edit):
    write(workspace, {"old": TEXT, "new": "pushed aside\n"})
    run = await run_to_finish(
        start_conversation, sh("mv new aside; mv old new; touch made"), sh(edit)
    )
    write(workspace, {"old": "mine"})
    before = texts(workspace)
    done = await run.rewind("step:0", keep=["old"])
    assert (done.payload["files"], done.payload["kept"]) == (["made"], ["aside", "new", "old"])
    assert texts(workspace) | {"made": ""} == before


@pytest.mark.parametrize(
    "steps",
    [
        ["mv build/report ."],
        ["mv build/report replaced"],
        ["cp build/report . && rm build/report"],
        ["cd build", "mv report ..", "cd ..; mv report renamed"],
    ],
)
async def test_a_file_moved_out_of_an_unprotected_folder_needs_a_choice(
    start_conversation, workspace, steps
):
    files = {"build/report": "only copy", "build/x": "", "replaced": "old", "a": "a"}
    write(workspace, files | {".gitignore": "build"})
    run = await run_to_finish(
        start_conversation, sh("echo b > tmp; mv tmp a"), *map(sh, steps), sh("touch made")
    )
    with pytest.raises(HandrailError, match=r"not known who changed re\w+, so"):
        await run.rewind("step:0")
    await run.rewind("step:0", unattributed="keep")
    found = texts(workspace)
    assert ("only copy" in found.values(), found["a"], "made" in found) == (True, "a", False)


async def test_rewinding_a_log_from_the_first_release_loses_none_of_the_users_work(
    start_conversation, workspace, monkeypatch
):
    """The first release recorded no authors, and made a checkpoint only before a turn's first
    action.
    """

    async def record_outside_changes(self, screen):
        if not self._surveyed:
            await self.save(screen)

    async def no_authors(*_):
        return None, {}

    def edit(path, **arguments):
        return call("file_editor", path=path, **arguments)

    def meanwhile(_):
        write(workspace, {"both": TEXT + "mine\n", "saved": "mine"})
        return edit("both", command="str_replace", old_str="line 1", new_str="agent")

    write(workspace, {"both": TEXT, "edited": TEXT})
    with monkeypatch.context() as release:
        release.setattr(
            WorkspaceCheckpointSynchronizer, "record_outside_changes", record_outside_changes
        )
        release.setattr(WorkspaceCheckpointSynchronizer, "_attribute", no_authors)
        script = [
            edit("edited", command="str_replace", old_str="line 1", new_str="agent"),
            edit("edited", command="insert", insert_line=3, new_str="inserted"),
            edit("new/file", command="create", file_text="agent"),
            sh("true"),
            meanwhile,
            FINISH,
            sh("touch by-command"),
            FINISH,
        ]
        run = await start_conversation(script, confirm="never")
        await run.run()
        write(workspace, {"between": "mine"})
        await run.send_message("More.")
        await run.run()
    write(workspace, {"notes.md": "mine"})
    assert preview_paths(await run.preview_rewind("step:0")) == {
        "restored": ["edited", "new/file"],
        "kept": ["between", "notes.md"],
        "unattributed": ["both", "by-command", "saved"],
    }
    await run.rewind("step:0", unattributed="keep")
    both = TEXT.replace("line 1", "agent") + "mine\n"
    mine = dict.fromkeys(["between", "notes.md", "saved"], "mine")
    assert texts(workspace) == mine | {"both": both, "edited": TEXT, "by-command": ""}
