"""The environment in which an evaluation creates conversations and runs its scripts.

A script never shares a sandbox with the agent. It gets a conversation of its own, in which the
harness has control and no model is called. That conversation starts from a snapshot, so it has only
the agent's files, and it loads no hook, server or instruction from them.
"""

import gzip
import io
import shlex
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

from handrail._backends.nats_backend import NatsBackend
from handrail._eval.adapter import Ran, Script
from handrail._launch.in_process.sandboxes import FinishedEvalTrialSandboxCleaner
from handrail_common import programs
from handrail_common.tasks import run_in_thread
from handrail_core.conversation_handle import ConversationHandle, open_handle
from handrail_core.conversations import ConversationStore
from handrail_core.creation import create_conversation
from handrail_schemas.errors import HandrailError, InvalidInputError, one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.snapshots import describe
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import EVAL_HIDDEN_BYTES, MIB
from handrail_schemas.policy.policy_file import REPOSITORY_FILE, InvalidPolicyError
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.checkpoints.tracker import WorkspaceCheckpointUploader

BY = "evaluator"
HIDDEN = "/tmp/handrail-eval"
SCRIPT_SETTINGS: dict[str, Any] = {
    "confirm": "never",
    "mode": "build",
    "guidance": False,
    "hooks": False,
    "plugins": [],
    "registered": [],
    "tools": None,
    "agent": None,
    "check": None,
}


class AgentChangedPolicyFileError(HandrailError):
    """The agent changed the policy file, which would affect how the script is run."""


@dataclass(frozen=True)
class EvaluationUploaderAndScriptRunner:
    """Uploads a task's files, runs scripts on them, and releases sandboxes afterwards."""

    backend: NatsBackend
    pool: str
    staging: Path
    """In the data folder, for the files of tasks that are being set up."""
    sandboxes: FinishedEvalTrialSandboxCleaner | None
    """The sandboxes, if they run on this host."""

    @property
    def source(self) -> ConversationStore:
        return self.backend.conversations

    async def upload(self, folder: Path) -> str:
        """Upload a folder within `staging`, and return its snapshot's digest.

        As in a copy of a workspace, the user's ignore rules do not apply there.
        """
        home = self.backend.settings.home
        store = CheckpointGitTreeStore(
            folder.with_name("store"), cache(partial(programs.find, "git", home, folder))
        )
        tracker = WorkspaceCheckpointUploader(
            FolderSnapshotRecorder(folder, store, home), self.source.blobs
        )
        try:
            taken = await tracker.snapshot(None)
        finally:
            await tracker.close()
        if taken.left_out:
            lacking = describe(taken.left_out, taken.left_out_count)
            raise HandrailError(f"The agent would not get all of the task's files: {lacking}.")
        return taken.digest

    async def run(
        self,
        like: p.ConversationCreatedPayload,
        title: str,
        script: Script,
        policy: str | None = None,
    ) -> tuple[Ran, ConversationState]:
        """Run a script on the files of `like.upload`. Their policy must be `policy`, if given."""
        archive = await self.source.blobs.put(await run_in_thread(_packed, script.files))
        changes = SCRIPT_SETTINGS | {
            "workspace": script.workspace or like.workspace,
            "pool": self.pool,
        }
        id = await create_conversation(self.source, like.model_copy(update=changes))
        state = await self.source.load(id)
        try:
            async with open_handle(self.source, state) as handle:
                return await _run_script(handle, title, script, archive), state
        finally:
            await self.release_sandbox(state)
            has_invalid_policy = state.failure and state.failure.code == InvalidPolicyError.code
            if policy is not None and (
                has_invalid_policy or state.repository_policy not in (None, policy)
            ):
                raise AgentChangedPolicyFileError(
                    f"The agent changed {REPOSITORY_FILE}, whose rules would apply to the check."
                )

    async def release_sandbox(self, state: ConversationState) -> None:
        """End a conversation's sandboxes and drop its copies, which would otherwise pile up."""
        if self.sandboxes and state.is_idle:
            await self.sandboxes.release(state)


async def _run_script(handle: ConversationHandle, title: str, script: Script, archive: str) -> Ran:
    state, name = handle.state, f"hidden-{new_id()}.tar.gz"
    for payload in (
        p.ConversationTakeoverPayload(by=BY),
        p.UserMessagePayload(text=title),
        p.FileUploadPayload(path=name, blob=archive),
    ):
        await handle.submit(payload)
    await handle.wait_until_idle()
    if state.failure:
        raise HandrailError(state.failure.message)
    unpack = f"export WORKSPACE=$PWD; mkdir {HIDDEN} && tar -xzmf {name} -C {HIDDEN} && rm {name}"
    if (ran := await _shell(handle, f"{unpack} && cd {HIDDEN}", script.seconds)).exit_code != 0:
        raise HandrailError(f"Cannot unpack the script's files: {one_line(ran.output)}")
    return await _shell(handle, f"sh -c {shlex.quote(script.command)} </dev/null", script.seconds)


async def _shell(handle: ConversationHandle, command: str, seconds: float) -> Ran:
    arguments = {"command": command, "timeout": seconds}
    action = p.UserToolCallPayload(by=BY, action_id=new_id(), tool="terminal", arguments=arguments)
    if (result := await handle.act(action)) is None:
        raise HandrailError("The script waits for approval. Let the policy allow it.")
    output = "\n".join(filter(None, [result.output, *result.notes]))
    if result.outcome not in ("done", "timeout", "killed", "running"):
        raise HandrailError(f"The script's outcome is {result.outcome}: {one_line(output)}")
    return Ran(result.exit_code if result.outcome == "done" else None, output)


def _packed(hidden: Mapping[str, bytes | Path]) -> bytes:
    """Pack files as a tar.gz. The same files give the same bytes, so the bus stores them once."""
    room, packed = EVAL_HIDDEN_BYTES, io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, source in sorted(_each_file(hidden).items()):
            if name.is_absolute() or ".." in name.parts:
                raise InvalidInputError(f"A script's file must have a relative path, not {name}.")
            entry = tarfile.TarInfo(str(name))
            entry.size = source.stat().st_size if isinstance(source, Path) else len(source)
            entry.mode = 0o755
            if (room := room - entry.size) < 0:
                raise InvalidInputError(
                    f"A script's files are over {EVAL_HIDDEN_BYTES // MIB} MiB."
                )
            archive.addfile(
                entry, io.BytesIO(source.read_bytes() if isinstance(source, Path) else source)
            )
    return gzip.compress(packed.getvalue(), compresslevel=1, mtime=0)


def _each_file(hidden: Mapping[str, bytes | Path]) -> dict[PurePosixPath, bytes | Path]:
    found: dict[PurePosixPath, bytes | Path] = {}
    for name, source in hidden.items():
        if isinstance(source, Path) and source.is_dir():
            every = list(source.rglob("*"))
            if links := [each for each in every if each.is_symlink() and not each.is_file()]:
                raise InvalidInputError(
                    f"The link {links[0]} leads to no file. Put a copy in its place."
                )
            inside = filter(Path.is_file, every)
            found |= {PurePosixPath(name, each.relative_to(source)): each for each in inside}
        else:
            found[PurePosixPath(name)] = source
    return found
