"""The Docker API calls that create a container and run processes in it. Every call blocks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from socket import socket
from typing import Any

from handrail_runtime.backends.engine import docker_client
from handrail_runtime.backends.plan import BindMount, ContainerSpec, SandboxLaunchPlan
from handrail_runtime.protocol import SandboxResourceLimits
from handrail_runtime.supervisor.confinement import THREADS_PER_PROCESS
from handrail_runtime.supervisor.docker.container_records import LABEL
from handrail_runtime.supervisor.docker.streams import detach_socket

CPU_PERIOD = 100_000
DID_NOT_START = "The sandbox did not start"


def start(
    name: str,
    token: str,
    plan: SandboxLaunchPlan,
    container: ContainerSpec,
    limits: SandboxResourceLimits,
) -> socket:
    """Create and start the container. Returns the stream of its first process."""
    with docker_client(container.engine, container.api_version, DID_NOT_START) as api:
        config = api.create_container_config(
            container.image_id,
            command=[],
            entrypoint=["/bin/sh"],
            user=container.user,
            working_dir="/",
            environment=plan.env,
            hostname="sandbox",
            stdin_open=True,  # and, as it is not detached, closed when this process lets go
            healthcheck={"test": ["NONE"]},
            labels={
                LABEL: token,
                "handrail.folder": Path(container.binds[plan.control].source).name,
            },
            host_config=api.create_host_config(**_confinement(plan, container, limits)),
        )
        api.create_container_from_config(config, name)
        streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
        stream = detach_socket(api.attach_socket(name, streams))
        try:
            api.start(name)
        except BaseException:
            stream.close()
            raise
        return stream


def execute(
    name: str,
    container: ContainerSpec,
    command: Sequence[str],
    env: Mapping[str, str],
    tty: bool,
) -> socket:
    with docker_client(container.engine, container.api_version) as api:
        made = api.exec_create(name, list(command), stdin=True, tty=tty, environment=dict(env))
        return detach_socket(api.exec_start(made, tty=tty, socket=True))


def bytes_written(name: str, container: ContainerSpec) -> int:
    """Return the number of bytes that the container has written over its image."""
    with docker_client(container.engine, container.api_version) as api:
        found = api.containers(size=True, filters={"name": name})
        return sum(each.get("SizeRw", 0) for each in found)


def _confinement(
    plan: SandboxLaunchPlan, container: ContainerSpec, limits: SandboxResourceLimits
) -> dict[str, Any]:
    uid, gid = container.user.split(":")
    in_memory = f"exec,nosuid,nodev,mode=1777,uid={uid},gid={gid},size={limits.memory_bytes // 2}"
    largest = max(limits.disk_bytes, limits.memory_bytes)
    cpu = {"cpu_period": CPU_PERIOD, "cpu_quota": round(limits.cpus * CPU_PERIOD)}
    return (cpu if container.limits_cpu else {}) | {
        "auto_remove": True,
        "init": True,
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "network_mode": "none",
        "extra_hosts": {"sandbox": "127.0.0.1"},
        "ipc_mode": "private",
        "userns_mode": "host" if container.remaps_users else None,
        "log_config": {"type": "none"},  # or the engine would keep what is not masked yet
        "mem_limit": limits.memory_bytes,
        "memswap_limit": limits.memory_bytes,
        "shm_size": limits.memory_bytes // 2,
        "oom_score_adj": 500,
        "pids_limit": limits.processes * THREADS_PER_PROCESS,
        "ulimits": [
            {"name": name, "soft": limit, "hard": limit}
            for name, limit in (("core", 0), ("fsize", largest))
        ],
        "tmpfs": dict.fromkeys(plan.in_memory, in_memory),
        "mounts": [_mount(target, bind) for target, bind in container.binds.items()],
    }


def _mount(target: str, bind: BindMount) -> dict[str, Any]:
    """Describe a bind mount. A read-only one omits its submounts, which would stay writable."""
    return {
        "Type": "bind",
        "Source": bind.source,
        "Target": target,
        "ReadOnly": not bind.writable,
        "BindOptions": {"NonRecursive": not bind.writable},
    }
