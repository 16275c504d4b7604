"""The context that every executor is given, and the result and errors that it gives back."""

import asyncio
import posixpath
import socket
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.network.proxy import EgressProxy
from handrail_runtime.supervisor.shells.script_runner import (
    QuickHelperScriptResult,
    SandboxHelperScriptRunner,
)
from handrail_runtime.supervisor.shells.shell import ShellSession
from handrail_schemas.events.payloads import (
    CombinedHookDecision,
    ExternalAgentProgress,
    McpOrUserToolSpec,
    Outcome,
)
from handrail_schemas.limits import FILE_BYTES, FILE_TOOL_SECONDS
from handrail_workspace.credentials.workspace_masker import CredentialDiscoveringOutputMasker

OnStderr = Callable[[bytes], bool | None]
"""Receives a process's stderr. It returns True if stdout has ended while the process goes on."""
ContainerExec = Callable[[str, Sequence[str], OnStderr], Awaitable[socket.socket]]
"""Starts a script in a container. Returns a socket for stdin and stdout, and passes on stderr."""


class SandboxDiedError(Exception):
    """The sandbox died under an action, so nobody knows how far that got."""


@dataclass
class ExecutorResult:
    """What an executor returns for one call, before it becomes an observation."""

    outcome: Outcome
    output: str = ""
    exit_code: int | None = None
    notes: list[str] = field(default_factory=list)
    diff: str | None = None
    images: list[bytes] = field(default_factory=list, repr=False)
    """Whole image files. An image that no model would accept is replaced by a note."""
    registered: list[McpOrUserToolSpec] = field(default_factory=list)
    ruling: CombinedHookDecision | None = None
    turn: ExternalAgentProgress | None = None


@dataclass
class ToolContext:
    """One sandbox as its executors see it: its shell, masker, proxy and current action."""

    plan: SandboxLaunchPlan
    folder: Path
    """The host's side of `plan.control`. The sandbox can read it, and nothing more."""
    shell: ShellSession
    script_runner: SandboxHelperScriptRunner
    mark: str = ""
    """A token in the environment of every process that must end with the sandbox."""
    shell_name: str = "bash"
    """The program that can read what the shell saves. `sh` in an image without bash."""
    execute: ContainerExec | None = None
    """Set only for a container, where no pipe can be shared through `folder`."""
    interrupted: asyncio.Event = field(default_factory=asyncio.Event)
    live: Callable[[str], None] = lambda text: None

    masker: CredentialDiscoveringOutputMasker = field(
        default_factory=CredentialDiscoveringOutputMasker
    )
    bound: dict[str, str] = field(default_factory=dict, repr=False)
    """The secrets that the present action's command is to get."""
    exits: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Executors register here whatever must be closed when the sandbox ends."""
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    attachment: bytes = field(default=b"", repr=False)
    proxy: EgressProxy = field(default_factory=EgressProxy)
    starting: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """A lock for each program, by name, that must be started only once."""

    def __post_init__(self) -> None:
        """Mask the shell's output. `run` masks the output of scripts."""
        self.shell.masking.masker = self.masker

    def interrupt(self) -> None:
        self.interrupted.set()
        self.shell.notify()

    def absolute(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            return self.plan.env["HOME"] + path[1:]
        return posixpath.join(self.plan.workspace, path)

    async def run(
        self,
        script: str,
        *arguments: str,
        limit: int = FILE_BYTES,
        interruptible: bool = True,
        masked: bool = True,
    ) -> QuickHelperScriptResult:
        """Run a POSIX sh script inside the sandbox, beside the shell and without disturbing it."""
        cancel = self.interrupted if interruptible else asyncio.Event()
        async with self._turn:
            finished = await self.script_runner.run(
                script, arguments, limit, FILE_TOOL_SECONDS, cancel
            )
        if self.shell.ended:
            raise SandboxDiedError
        if finished.status is None and not finished.overflowed:
            raise ToolExecutionError(
                "Interrupted by the user."
                if cancel.is_set()
                else f"Stopped after {FILE_TOOL_SECONDS} seconds. Try something narrower."
            )
        return replace(finished, output=self.masker.mask(finished.output)) if masked else finished
