"""Decides which paths a sandbox hides or makes read-only, in its workspace and beyond.

Mounts enforce the policy, and a mount is tied to an inode. So a mount policy records the inodes
that it was made for, and stops being valid when somebody outside replaces one of those files.
"""

import glob
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from handrail_schemas import tools
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.limits import FENCED_PATHS
from handrail_schemas.policy.patterns import covers, is_outside
from handrail_schemas.policy.policy_file import REPOSITORY_FILE, SecurityPolicy
from handrail_workspace.git_safety.host_git import UntrustedGitRepositoryInspector
from handrail_workspace.git_safety.protected_paths import read_only_paths


@dataclass(frozen=True)
class SandboxPathAndNetworkPolicy:
    """The paths that a sandbox hides or makes read-only, and its access to the network.

    All paths are resolved paths on the host.
    """

    read_only: bool = False
    network: str = ""
    """Describes the allowed network access, and changes whenever that does. Empty for none."""
    hidden: tuple[Path, ...] = ()
    frozen: tuple[Path, ...] = ()
    inodes: dict[Path, int] = field(default_factory=dict)
    workspace: int = 0
    """The workspace's inode. A sandbox would follow a moved folder, and work in the backup."""
    host_git: UntrustedGitRepositoryInspector | None = None
    """The user's git, if the workspace is a folder of theirs."""

    @property
    def mark(self) -> str:
        """A digest of the policy. A sandbox that was started with another digest is replaced."""
        paths = [list(map(str, each)) for each in (self.hidden, self.frozen)]
        inodes = [self.workspace, *self.inodes.values()]
        return digest(canonical([self.read_only, self.network, paths, inodes]))

    def is_current(self) -> bool:
        """Whether every protected path still has the inode that the policy was made for."""
        return all(inode(path) == number for path, number in self.inodes.items())


def build_mount_policy(
    folder: Path,
    settings: ConversationCreatedPayload,
    policy: SecurityPolicy,
    policy_file: Path | None,
    in_place: bool,
    guarding: Iterable[Path] = (),
    since: float = math.inf,
    git_program: str | None = None,
) -> SandboxPathAndNetworkPolicy:
    """Work out the mount policy for a workspace. `since` is when the conversation began."""
    settings = policy.restrict(settings)
    if settings.sandbox == "local":
        if settings.mode == "plan" and any(map(tools.runs_code, tools.permitted(settings))):
            raise InvalidInputError("Plan mode needs a sandbox to enforce it. Use --sandbox bwrap.")
        return SandboxPathAndNetworkPolicy(workspace=inode(folder))
    hidden = _outermost(expand(policy.denied_paths(writing=False), folder, settings.workspace))
    frozen = [*expand(policy.denied_paths(writing=True), folder, settings.workspace)]
    frozen += filter(None, [folder / REPOSITORY_FILE, policy_file, *guarding])
    git = UntrustedGitRepositoryInspector.find(folder, git_program) if in_place else None
    if git:
        frozen += read_only_paths(folder, git, since, make=settings.mode != "plan")
    real = (Path(os.path.realpath(path)) for path in frozen if os.path.exists(path))
    inside = _outermost(path for path in real if path.is_relative_to(folder))
    frozen = [path for path in inside if not any(map(path.is_relative_to, hidden))]
    if len(hidden) + len(frozen) > FENCED_PATHS:
        raise InvalidInputError(
            f"The policy restricts over {FENCED_PATHS:,} paths. Name their folders."
        )
    has_network = settings.network != "off" or settings.allow_hosts or settings.agent
    return SandboxPathAndNetworkPolicy(
        read_only=settings.mode == "plan",
        network=" ".join([settings.network, *settings.allow_hosts]) if has_network else "",
        hidden=tuple(hidden),
        frozen=tuple(frozen),
        inodes={path: inode(path) for path in hidden + frozen},
        workspace=inode(folder),
        host_git=git,
    )


def inode(path: Path) -> int:
    with suppress(OSError):
        return path.lstat().st_ino
    return 0


def expand(patterns: tuple[str, ...], folder: Path, seen_at: str) -> Iterator[Path]:
    for pattern in filter(is_outside, patterns):
        found = glob.iglob(os.path.expanduser(pattern.replace("**", "*")), include_hidden=True)
        yield from (Path(os.path.realpath(path)) for path in found if os.path.exists(path))
    for directory, folders, files in os.walk(folder) if patterns else ():
        inside = seen_at + directory.removeprefix(str(folder))
        for name in folders + files:
            if any(covers(pattern, f"{inside}/{name}", seen_at) for pattern in patterns):
                real = Path(os.path.realpath(f"{directory}/{name}"))
                if real.is_relative_to(folder) and real != folder and real.exists():
                    yield real
                if name in folders:
                    folders.remove(name)


def _outermost(paths: Iterator[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if found.isdisjoint(path.parents))
