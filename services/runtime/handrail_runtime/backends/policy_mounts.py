"""Works out the mounts that enforce a mount policy, for bubblewrap and Docker alike."""

import os
from collections.abc import Callable
from pathlib import Path

from handrail_runtime.backends.mount_policy import SandboxPathAndNetworkPolicy, inode
from handrail_runtime.backends.plan import NO_FILE, NO_FOLDER, BindMount, SandboxSpec
from handrail_workspace.safe_open import open_folder


def policy_mounts(
    spec: SandboxSpec, shown: Callable[[Path], bool]
) -> tuple[dict[Path, BindMount], dict[str, int]]:
    """Return the mounts over the workspace and the other `shown` paths, and the plan's `mounts`."""
    mount_policy, files = (
        spec.mount_policy or SandboxPathAndNetworkPolicy(),
        spec.copy or spec.workspace,
    )
    binds: dict[Path, BindMount] = {}
    with open_folder(files, "") as descriptor:
        inodes = {str(spec.workspace): os.fstat(descriptor).st_ino}
    for path in mount_policy.frozen + mount_policy.hidden:
        if path.is_relative_to(files):
            target = spec.workspace / path.relative_to(files)
            # A mount point cannot be renamed, so the path cannot be moved out from under its rule.
            for outer in path.relative_to(files).parents[:-1]:
                binds[spec.workspace / outer] = BindMount(
                    str(files / outer), not mount_policy.read_only
                )
                inodes[str(spec.workspace / outer)] = inode(files / outer)
        elif not shown(target := path):
            continue
        hidden = path in mount_policy.hidden
        blank = spec.folder / (NO_FOLDER if path.is_dir() else NO_FILE)
        binds[target] = BindMount(str(blank if hidden else path))
        inodes[str(target)] = 0 if hidden else mount_policy.inodes[path]
    return binds, inodes
