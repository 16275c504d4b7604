"""Docker: the programs come from the image, and the workspace comes from the host.

No image is built, and no host program goes in. The engine is asked only to mount folders and plain
files and to carry streams, which an engine in a virtual machine can do as well.
"""

import os
from importlib.resources import files as resources
from pathlib import Path
from typing import Any

from handrail_runtime.backends import engine as engines
from handrail_runtime.backends.environment import PROXIED, UNATTENDED, git_identity
from handrail_runtime.backends.mount_policy import SandboxPathAndNetworkPolicy
from handrail_runtime.backends.plan import (
    CONTROL,
    PROXY_PORT,
    SCRATCH,
    BindMount,
    ContainerSpec,
    SandboxLaunchPlan,
    SandboxSpec,
)
from handrail_runtime.backends.policy_mounts import policy_mounts

HOME = "/home/handrail"
SCRIPTS = ("container.sh", "terminal.sh", "shell.sh", "listen.sh", "link.sh")
# The supervisor of a release without Docker support would run the launcher on the host.
_NOT_HERE = ["/bin/sh", "-c", "echo its supervisor is too old for Docker, and must end first >&2"]
# Through a virtual machine's mount, the workspace can seem to be somebody else's.
_TRUSTED = "[safe]\ndirectory = *\n"


def plan(spec: SandboxSpec) -> SandboxLaunchPlan:
    """Build the launch plan for a container. The engine must already have the image."""
    engine, mount_policy = engines.find(), spec.mount_policy or SandboxPathAndNetworkPolicy()
    if (image := engine.image(spec.image)) is None:
        raise engines.DockerEngineError(f"Docker no longer has the image {spec.image}. Try again.")
    binds = {
        spec.workspace: BindMount(str(spec.copy or spec.workspace), not mount_policy.read_only)
    }

    def shown(path: Path) -> bool:
        return any(map(path.is_relative_to, binds))

    for path in sorted(spec.bundles):
        if path.exists() and not shown(path):
            binds[path] = BindMount(str(path))
    in_memory = ["/tmp", "/var/tmp", HOME, SCRATCH]
    for target, bind in binds.items():
        if spec.data.is_relative_to(source := Path(bind.source).resolve()):
            in_memory.append(str(target / spec.data.relative_to(source)))
    fenced, inodes = policy_mounts(spec, shown)
    binds |= fenced | {Path(CONTROL): BindMount(str(spec.folder))}
    scripts = resources("handrail_runtime") / "in_sandbox/scripts"
    return SandboxLaunchPlan(
        launcher=_NOT_HERE,
        env=_environment(image) | (PROXIED if mount_policy.network else {}),
        workspace=str(spec.workspace),
        control=CONTROL,
        scratch=SCRATCH,
        files={name: (scripts / name).read_text("utf-8") for name in SCRIPTS}
        | {"gitconfig": git_identity() + _TRUSTED},
        mark=mount_policy.mark,
        mounts=inodes,
        fenced={str(path): number for path, number in mount_policy.inodes.items()},
        defuse=spec.copy is None,
        host_git=mount_policy.host_git,
        in_memory=[path for path in in_memory if Path(path) not in binds],
        proxy_port=PROXY_PORT if mount_policy.network else 0,
        container=ContainerSpec(
            engine=engine.address,
            api_version=engine.api_version,
            image_id=image["Id"],
            digest=_digest(spec.image, image),
            # What a rootless engine calls root is the user who runs it.
            user="0:0" if engine.has("rootless") else f"{os.getuid()}:{os.getgid()}",
            binds={str(target): bind for target, bind in binds.items()},
            ledger=str(container_records_folder(spec.data)),
            same_kernel=engine.info.get("KernelVersion") == os.uname().release,
            limits_cpu=bool(engine.info.get("CpuCfsQuota")),
            remaps_users=engine.has("userns"),
        ),
    )


def container_records_folder(data: Path) -> Path:
    return data / "runtime" / "containers"


def _environment(image: dict[str, Any]) -> dict[str, str]:
    image_environment = dict(
        each.partition("=")[::2] for each in (image.get("Config") or {}).get("Env") or ()
    )
    path = [*image_environment.get("PATH", "/usr/local/bin").split(":"), "/usr/bin", "/bin"]
    ours = {"PATH": ":".join(dict.fromkeys(path)), "HOME": HOME}
    ours |= {"USER": "handrail", "LOGNAME": "handrail", "GIT_CONFIG_SYSTEM": f"{CONTROL}/gitconfig"}
    ours |= {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    return {"LANG": "C.UTF-8"} | image_environment | ours | UNATTENDED


def _digest(name: str, image: dict[str, Any]) -> str:
    """Return the image's registry digest, or its id if it was built locally and has none."""
    repository = name.partition("@")[0]
    if ":" in repository.rpartition("/")[2]:
        repository = repository.rpartition(":")[0]
    known = sorted(
        image.get("RepoDigests") or (),
        key=lambda each: (each != name, not each.startswith(f"{repository}@")),
    )
    return str(known[0] if known else image["Id"])
