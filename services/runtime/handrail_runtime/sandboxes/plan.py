"""What a back end is told, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from handrail_runtime.git_safety.host_git import HostGit

if TYPE_CHECKING:
    from handrail_runtime.fence import Fence

NO_FILE, NO_FOLDER = "no-file", "no-folder"
"""In the control folder: what stands in for a path that may not be read."""
CONTROL, SCRATCH = "/run/handrail", "/run/shell"
PROXY_PORT = 31280


@dataclass(frozen=True)
class Site:
    workspace: Path
    """Where the agent sees its files."""
    folder: Path
    """The sandbox's own folder on the host. The supervisor writes commands and output there."""
    data: Path
    """Handrail's data folder."""
    find_program: Callable[[str, Path], str]
    """Takes a name, and a folder that the program must not be in."""
    copy: Path | None = None
    """Where the files really are, if not at `workspace`."""
    fence: "Fence | None" = None
    bundles: Sequence[Path] = ()
    """The folders and files of the user's own skills, to be shown read-only."""
    image: str = ""


@dataclass(frozen=True)
class Bind:
    source: str
    writable: bool = False


@dataclass(frozen=True)
class Container:
    """What a Docker engine is to make."""

    engine: str
    api_version: str
    image_id: str
    digest: str
    """Names the image for good, on the log."""
    user: str
    binds: dict[str, Bind]
    """By where they are seen."""
    ledger: str
    """The folder in which the containers that may still exist are noted."""
    same_kernel: bool
    """The engine runs on this host, so a file has the same inode inside."""
    limits_cpu: bool
    remaps_users: bool


@dataclass(frozen=True)
class Plan:
    """How to start a sandbox. Plain data, so that it can be sent to the supervisor."""

    launcher: list[str]
    """Runs the command that is appended to it inside the sandbox."""
    env: dict[str, str]
    workspace: str
    control: str
    """Where the site's folder is seen from inside."""
    scratch: str
    """A folder inside for the shell's own notes."""
    files: dict[str, str] = field(default_factory=dict)
    """To be put in the control folder. One that starts with #! can be run."""
    trees: dict[str, str] = field(default_factory=dict)
    """Likewise, folders of the host's."""
    mark: str = ""
    """Of the fence. A sandbox with another is replaced."""
    mounts: dict[str, int] = field(default_factory=dict)
    """Paths inside that must turn out to be mounts of these inodes. 0 is any."""
    fenced: dict[str, int] = field(default_factory=dict)
    """The paths on the host that are behind the fence, with their inodes."""
    defuse: bool = False
    """The workspace is a user's own folder, where their git will run."""
    host_git: HostGit | None = None
    metered: bool = False
    """All its processes descend from one, so they can be counted and ended."""
    in_memory: list[str] = field(default_factory=list)
    proxy_port: int = 0
    own_python: str = ""
    """The interpreter that runs Handrail, with its packages, if it can be run inside."""
    container: Container | None = None
    """Takes the place of the launcher."""
