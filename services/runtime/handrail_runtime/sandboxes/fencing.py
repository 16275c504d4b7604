"""Works out the mounts that enforce a mount policy, for bubblewrap and Docker alike."""

import os
from collections.abc import Callable
from pathlib import Path

from handrail_runtime.checkpoints.opening import open_folder
from handrail_runtime.fence import Fence, inode
from handrail_runtime.sandboxes.plan import NO_FILE, NO_FOLDER, Bind, Site


def fence_mounts(
    site: Site, shown: Callable[[Path], bool]
) -> tuple[dict[Path, Bind], dict[str, int]]:
    """Return the mounts over the workspace and the other `shown` paths, and `LaunchPlan.mounts`."""
    fence, files = site.fence or Fence(), site.copy or site.workspace
    binds: dict[Path, Bind] = {}
    with open_folder(files, "") as descriptor:
        inodes = {str(site.workspace): os.fstat(descriptor).st_ino}
    for path in fence.frozen + fence.hidden:
        if path.is_relative_to(files):
            target = site.workspace / path.relative_to(files)
            # A mount point cannot be renamed, so the path cannot be moved out from under its rule.
            for outer in path.relative_to(files).parents[:-1]:
                binds[site.workspace / outer] = Bind(str(files / outer), not fence.read_only)
                inodes[str(site.workspace / outer)] = inode(files / outer)
        elif not shown(target := path):
            continue
        hidden = path in fence.hidden
        blank = site.folder / (NO_FOLDER if path.is_dir() else NO_FILE)
        binds[target] = Bind(str(blank if hidden else path))
        inodes[str(target)] = 0 if hidden else fence.inodes[path]
    return binds, inodes
