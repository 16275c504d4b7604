"""Gathers the evidence of who changes one conversation's folder."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from handrail_runtime.protocol import sandbox_folder
from handrail_runtime.worker.attribution import commands
from handrail_runtime.worker.attribution.activity import (
    ConversationWriteActivityRecord,
    FileChangeAttributionActivityStore,
)
from handrail_runtime.worker.attribution.commands import WrittenPathForChangeAttribution
from handrail_runtime.worker.attribution.evidence import (
    ActionFileAuthorshipEvidence,
    FileAuthorshipEvidence,
)
from handrail_runtime.worker.attribution.file_events import ActionFileEventClassifier
from handrail_runtime.worker.attribution.processes import (
    CpuTimes,
    SandboxProcessActivityProbe,
    redirected_to,
)
from handrail_schemas import limits, tools
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.fold.summary import settings_of
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.watcher import FileEventListener

MOST_OUTPUTS = 200


class FileChangeAttributor:
    """Watches one conversation's actions and jobs, to tell its file changes from others'."""

    def __init__(
        self,
        state: ConversationState,
        folder: Path,
        store: CheckpointGitTreeStore,
        data: Path,
        sandbox: str,
    ) -> None:
        self.folder = folder
        self._state, self._data, self._sandbox = state, data, sandbox
        self._records = FileChangeAttributionActivityStore(store)
        self._listener: FileEventListener | None = None
        self._trace: ActionFileEventClassifier | None = None

    def expect_action(self, listener: FileEventListener) -> None:
        """Call this before the last check for changes, so that no event falls in between."""
        self._listener = listener

    @contextmanager
    def watching(self, action: ToolCallState, tool: tools.Tool) -> Iterator[None]:
        """Collects file events while an action runs. A worker that joins later has none."""
        listener, self._listener = self._listener, None
        self._trace = trace = ActionFileEventClassifier(action.id, listener) if listener else None
        # Sub-agents announce their own actions.
        writes = not (tool.only_reads() or isinstance(tool, tools.DelegateTool))
        if writes:
            self._update(acting=True, acted_at=time.time())
        if trace and isinstance(
            tool, tools.TerminalTool | tools.PythonTool | tools.RunHooksSystemAction
        ):
            trace.follow(self._processes(self._sandbox))
        try:
            yield
        finally:
            if trace:
                trace.end()
            if writes:
                self._note_end(tool)

    def note_job(self) -> None:
        """Notes that a process keeps running, such as a portal or an unfinished command."""
        if self._processes(self._sandbox).hidden:
            self._update(hidden_jobs=True)

    def jobs(self) -> CpuTimes:
        """Returns the CPU times of the jobs of the conversation and of its sub-agents."""
        family = self._family().values()
        return {p: t for each in family for p, t in self._processes(each.sandbox).jobs().items()}

    def may_have_jobs(self) -> bool:
        return bool(self.jobs()) or self.has_hidden_jobs()

    def jobs_ran(self) -> bool:
        """Whether any job has run since the last call of `account_for`."""
        return self.jobs() != self._own().jobs or self.has_hidden_jobs()

    def account_for(self, jobs: CpuTimes) -> None:
        """Records that every change up to the time when `jobs` was measured is in a checkpoint."""
        own = self._own()
        over = not jobs and not self.has_hidden_jobs()
        if over and (own.jobs or own.appended or own.hidden_jobs):
            self._update(jobs=jobs, appended=[], hidden_jobs=False)
        elif jobs != own.jobs:
            self._update(jobs=jobs)

    def evidence(
        self, paths: set[str], unsaved: list[ModelReplyToolCallRecord], private: bool
    ) -> FileAuthorshipEvidence:
        """Gathers the evidence about the changed `paths`. This method blocks.

        `unsaved` are the actions since the last checkpoint that changed files. A `private` folder
        is a copy that no person has a way to write to.
        """
        family = self._family()
        appended = [name for each in family.values() for name in each.appended]
        evidence = FileAuthorshipEvidence(
            settings_of(self._state).workspace,
            self.jobs_ran(),
            [*appended, *redirected_to(self.jobs())],
        )
        if not unsaved:
            return evidence
        trace, only_one = self._trace, len(unsaved) == 1 and not self._state.files.problem
        if not (only_one and trace and trace.action_id == unsaved[0].action_id):
            # A checkpoint failed or a worker died, so anybody may have written in the meantime.
            return replace(evidence, action=ActionFileAuthorshipEvidence(alone=private))
        trace.note_later_events()
        tool = tools.parse(unsaved[0], self._state.tools.registered)
        action = ActionFileAuthorshipEvidence(
            self._outputs(tool, evidence.workspace),
            writes_only_outputs=tool.only_reads() or isinstance(tool, tools.FileEditorTool),
            during=trace.during,
            outside_action=trace.outside_action
            | self._written_later(paths - trace.during.keys(), trace),
        )
        if action.writes_only_outputs:
            return replace(evidence, action=action)
        others = list(self._records.others(excluded=set(family)))
        overlapped = any(self._acted_since(each, trace.started_at) for each in others)
        waited = isinstance(tool, tools.DelegateTool) or commands.waits(_text(tool))
        quick = trace.seconds < limits.QUICK_ACTION_SECONDS and not waited
        alone = (private or quick) and not (overlapped or trace.saw_another_writer)
        if isinstance(tool, tools.TerminalTool) and not (private or tool.is_input):
            action = replace(action, writable_names=self._writable_names(tool.command, evidence))
        return replace(
            evidence,
            foreign_outputs=[name for each in others for name in each.appended],
            action=replace(action, alone=alone),
        )

    def _writable_names(
        self, command: str, evidence: FileAuthorshipEvidence
    ) -> frozenset[str] | None:
        """Returns the names that the command can write, or None if it may write anything.

        That includes a command that may name the workspace itself, as `cp -r a ../project` does.
        """
        names = (
            commands.writable_names(command) if command.strip() and "\0" not in command else None
        )
        if names is None or os.path.basename(evidence.workspace) in names:
            return None
        # An output may be a link, as CLAUDE.md often is.
        outputs = (self.folder / each.name for each in commands.shell_outputs(command))
        return names | {os.path.basename(os.path.realpath(output)) for output in outputs}

    def _written_later(self, paths: set[str], trace: ActionFileEventClassifier) -> set[str]:
        """Finds the files that were written after the action, by their times.

        A folder that the action made was not yet watched, so there are no events for its files.
        """
        later = set()
        for path in paths:
            with suppress(OSError):
                info = os.lstat(self.folder / path)
                if (
                    not stat.S_ISDIR(info.st_mode)
                    and info.st_ctime > trace.started_at + trace.seconds
                ):
                    later.add(path)
        return later

    def _outputs(self, tool: tools.Tool, workspace: str) -> list[WrittenPathForChangeAttribution]:
        match tool:
            case tools.FileEditorTool() if not tool.only_reads():
                # The path may lead through a link, and the folder may be seen under another name.
                inner = os.path.relpath(os.path.join(workspace, tool.path), workspace)
                real = os.path.relpath(os.path.realpath(self.folder / inner), self.folder)
                return [WrittenPathForChangeAttribution(os.path.join(workspace, real))]
            case tools.TerminalTool(is_input=False):
                return commands.shell_outputs(tool.command)[:MOST_OUTPUTS]
            case tools.PythonTool():
                return commands.python_outputs(tool.code)[:MOST_OUTPUTS]
        return []

    def _note_end(self, tool: tools.Tool) -> None:
        own = self._own()
        parts = (
            commands.background_parts(tool.command) if isinstance(tool, tools.TerminalTool) else []
        )
        appended = [*own.appended, *commands.appended_by(" ".join(parts))][-MOST_OUTPUTS:]
        leaves_a_process = bool(parts) or not isinstance(
            tool, tools.TerminalTool | tools.FileEditorTool
        )
        hidden = leaves_a_process and self._processes(self._sandbox).hidden
        self._update(
            acting=False,
            acted_at=time.time(),
            jobs=dict.fromkeys(self.jobs(), 0) | own.jobs,  # a new job counts as having run
            appended=appended,
            hidden_jobs=own.hidden_jobs or hidden,
        )

    def _acted_since(self, other: ConversationWriteActivityRecord, moment: float) -> bool:
        """A worker that died in an action leaves it marked as running, until its sandbox ends."""
        running = other.acting and sandbox_folder(self._data, other.sandbox).exists()
        return running or other.acted_at >= moment

    def has_hidden_jobs(self) -> bool:
        family = self._family().values()
        return any(each.hidden_jobs and self._processes(each.sandbox).hidden for each in family)

    def _family(self) -> dict[str, ConversationWriteActivityRecord]:
        own = self._own()
        return {self._state.id: own, **dict(self._records.descendants(own))}

    def _own(self) -> ConversationWriteActivityRecord:
        known = {"sandbox": self._sandbox, "children": list(self._state.children)}
        return self._records.read(self._state.id).model_copy(update=known)

    def _update(self, **fields: object) -> None:
        self._records.write(self._state.id, self._own().model_copy(update=fields))

    def _processes(self, sandbox: str) -> SandboxProcessActivityProbe:
        return SandboxProcessActivityProbe(sandbox_folder(self._data, sandbox))


def _text(tool: tools.Tool) -> str:
    match tool:
        case tools.TerminalTool(command=text) | tools.PythonTool(code=text):
            return text
        case tools.RunHooksSystemAction():
            return "\n".join(tool.commands)
    return ""
