"""bubblewrap: the workspace is writable, programs are read-only, and the rest is not there."""

import os
import sys
from pathlib import Path

from handrail_runtime.backends.environment import PROXIED, clean_environment, git_identity
from handrail_runtime.backends.mount_policy import SandboxPathAndNetworkPolicy
from handrail_runtime.backends.own_python import own_python
from handrail_runtime.backends.plan import (
    CONTROL,
    PROXY_PORT,
    SCRATCH,
    SandboxLaunchPlan,
    SandboxSpec,
)
from handrail_runtime.backends.policy_mounts import policy_mounts
from handrail_runtime.backends.toolchains import toolchains

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")
# Only root can read these, but Handrail may be run by root.
PRIVATE = (
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
)


def plan(spec: SandboxSpec) -> SandboxLaunchPlan:
    home = Path.home()
    env = clean_environment() | {"GIT_CONFIG_SYSTEM": f"{CONTROL}/gitconfig"}
    mounts: dict[str, list[str]] = {}

    def mount(option: str, target: Path | str, *source: Path | str) -> None:
        mounts[str(target)] = [option, *map(str, source), str(target)]

    def shown(path: Path) -> bool:
        outer = str(path)
        while outer and outer not in mounts:
            outer = outer.rpartition("/")[0]
        return bool(outer) and mounts[outer][0] != "--tmpfs"

    for name in SYSTEM:
        if os.path.islink(name):
            mount("--symlink", name, os.readlink(name))
        elif os.path.isdir(name):
            mount("--ro-bind", name, name)
    for name in filter(os.path.exists, PRIVATE):
        if os.path.isdir(name):
            mount("--tmpfs", name)
        else:
            mount("--ro-bind", name, os.devnull)
    for empty in ("/tmp", "/var/tmp", SCRATCH):
        mount("--tmpfs", empty)
    if home != Path("/"):
        mount("--tmpfs", home.resolve() if shown(home) else home)
    for folder in sorted(toolchains(env, home, spec.workspace)):
        if str(folder) not in mounts and not shown(folder):
            mount("--ro-bind", folder, folder)
    for path in sorted(spec.bundles):
        if str(path) not in mounts and not shown(path) and not path.is_relative_to(spec.workspace):
            mount("--ro-bind-try", path, path)
    mount_policy, files = (
        spec.mount_policy or SandboxPathAndNetworkPolicy(),
        spec.copy or spec.workspace,
    )
    mount("--ro-bind" if mount_policy.read_only else "--bind", spec.workspace, files)
    for point, (option, *paths) in list(mounts.items()):
        source = os.path.join(os.path.realpath(paths[0]), "") if "bind" in option else None
        if source and f"{spec.data}/".startswith(source):
            mount("--tmpfs", point / spec.data.relative_to(source))
    for path, link in own_python((home, spec.data), (spec.workspace, *mount_policy.hidden)).items():
        if not shown(path):
            mount("--symlink" if link else "--ro-bind", path, link or path)
    binds, fenced = policy_mounts(spec, shown)
    for target, bind in binds.items():
        mount("--bind" if bind.writable else "--ro-bind", target, bind.source)
    if mount_policy.network:
        env |= PROXIED
    mount("--ro-bind", CONTROL, spec.folder)
    mount("--proc", "/proc")
    mount("--dev", "/dev")

    launcher = [
        spec.find_program("bwrap", spec.workspace),
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
    ]
    launcher += ["--cap-drop", "ALL"]
    for point in sorted(mounts):  # outer before inner, so that the inner one wins
        launcher += mounts[point]
    return SandboxLaunchPlan(
        launcher=[*launcher, "--remount-ro", "/", "--chdir", "/", "--"],
        env=env,
        workspace=str(spec.workspace),
        control=CONTROL,
        scratch=SCRATCH,
        files={"gitconfig": git_identity()},
        mark=mount_policy.mark,
        mounts=fenced,
        fenced={str(path): number for path, number in mount_policy.inodes.items()},
        defuse=spec.copy is None,
        host_git=mount_policy.host_git,
        metered=True,
        own_python=sys.executable,
        in_memory=[
            "/dev",
            *(
                point
                for point, mount_arguments in mounts.items()
                if mount_arguments[0] == "--tmpfs"
            ),
        ],
        proxy_port=PROXY_PORT if mount_policy.network else 0,
    )


def can_show_at(path: str) -> bool:
    """Whether a folder can be mounted at `path` without hiding anything that is needed."""
    taken = [Path(each) for each in (*SYSTEM, "/proc", "/dev", "/run")]
    plain = path.isprintable() and path == os.path.normpath(path) and len(path) < 1000
    if not plain or not Path(path).is_relative_to("/") or Path.home().is_relative_to(path):
        return False
    return not any(Path(path).is_relative_to(each) or each.is_relative_to(path) for each in taken)
