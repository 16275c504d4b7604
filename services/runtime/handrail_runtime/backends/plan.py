"""The input and the output of a backend: the sandbox spec and the launch plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from handrail_workspace.git_safety.host_git import UntrustedGitRepositoryInspector

if TYPE_CHECKING:
    from handrail_runtime.backends.mount_policy import SandboxPathAndNetworkPolicy

NO_FILE, NO_FOLDER = "no-file", "no-folder"
"""The names of the blanks in the control folder that are mounted over hidden paths."""
CONTROL, SCRATCH = "/run/handrail", "/run/shell"
PROXY_PORT = 31280


@dataclass(frozen=True)
class SandboxSpec:
    """What a sandbox must contain and protect, whichever backend starts it."""

    workspace: Path
    """Where the agent sees its files."""
    folder: Path
    """The sandbox's own folder on the host. The supervisor writes commands and output there."""
    data: Path
    """Handrail's data folder."""
    find_program: Callable[[str, Path], str]
    """Finds a program, given its name and a folder that it must not be in."""
    copy: Path | None = None
    """Where the files really are, if not at `workspace`."""
    mount_policy: "SandboxPathAndNetworkPolicy | None" = None
    bundles: Sequence[Path] = ()
    """The folders and files of the user's own skills, to be shown read-only."""
    image: str = ""


@dataclass(frozen=True)
class BindMount:
    """A host path that is mounted into a sandbox."""

    source: str
    writable: bool = False


@dataclass(frozen=True)
class ContainerSpec:
    """Describes the container that a Docker engine is to create."""

    engine: str
    api_version: str
    image_id: str
    digest: str
    """The image's permanent name, which is recorded on the log."""
    user: str
    binds: dict[str, BindMount]
    """The mounts, keyed by their paths in the container."""
    ledger: str
    """The folder in which the containers that may still exist are noted."""
    same_kernel: bool
    """The engine runs on this host, so a file has the same inode inside."""
    limits_cpu: bool
    remaps_users: bool


@dataclass(frozen=True)
class SandboxLaunchPlan:
    """How to start a sandbox. Plain data, so that it can be sent to the supervisor."""

    launcher: list[str]
    """The command prefix that runs a program inside the sandbox."""
    env: dict[str, str]
    workspace: str
    control: str
    """The path inside the sandbox at which `SandboxSpec.folder` appears."""
    scratch: str
    """A folder inside the sandbox where the shell keeps its own state."""
    files: dict[str, str] = field(default_factory=dict)
    """Files to write to the control folder. A file that starts with #! is made executable."""
    trees: dict[str, str] = field(default_factory=dict)
    """Folders of the host to copy to the control folder."""
    mark: str = ""
    """The digest of the mount policy. A sandbox with another digest is replaced."""
    mounts: dict[str, int] = field(default_factory=dict)
    """Paths inside that must prove to be mounts of these inodes. 0 accepts any inode."""
    fenced: dict[str, int] = field(default_factory=dict)
    """The host paths that the mount policy protects, with their inodes."""
    defuse: bool = False
    """The workspace is a user's own folder, where their git will run."""
    host_git: UntrustedGitRepositoryInspector | None = None
    metered: bool = False
    """All the sandbox's processes descend from one, so they can be counted and ended."""
    in_memory: list[str] = field(default_factory=list)
    proxy_port: int = 0
    own_python: str = ""
    """The interpreter that runs Handrail, with its packages, if it can be run inside."""
    container: ContainerSpec | None = None
    """If set, this container is started in place of the launcher."""
