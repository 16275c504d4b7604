"""Times the first command in a new sandbox, beside a bare `docker run` of the same image.

Each measurement starts with only a workspace and a running supervisor, and ends with the command's
result. It includes checking for the image, building the mount policy and the launch plan, and
starting the sandbox. The three kinds alternate.

The benchmark starts its own Docker engine, so it needs root. Exits 1 when a target is missed.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from handrail_common import programs
from handrail_runtime.backends import BACKENDS, mount_policy
from handrail_runtime.backends.plan import SandboxSpec
from handrail_runtime.protocol import RunActionRequest, SandboxResourceLimits, sandbox_folder
from handrail_runtime.worker.image_pull import ensure_image
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.policy.policy_file import SecurityPolicy
from tests.support import CACHE
from tests.support.docker_images import EngineWithImages
from tests.support.folders import repository

BWRAP_MS = 150
TIMES_BARE = 2
COMMAND, OUTPUT = "echo ready", "ready\n"
BARE = "docker run"


async def _first_command(
    supervisor: HostSandboxSupervisorClient, settings: ConversationCreatedPayload, data: Path
) -> float:
    async def on_progress(progress: str) -> None:
        raise AssertionError(f"The image should be there: {progress}")

    name, workspace, start = new_id(), Path(settings.workspace), time.perf_counter()
    if settings.image:
        await ensure_image(settings.image, on_progress)
    spec = SandboxSpec(
        workspace,
        sandbox_folder(data, name),
        data,
        lambda program, avoid: programs.find(program, CACHE, avoid),
        mount_policy=mount_policy.build_mount_policy(
            workspace, settings, SecurityPolicy(), None, in_place=True
        ),
        image=settings.image or "",
    )
    sandbox_id = await supervisor.open(name, BACKENDS[settings.sandbox](spec))
    call = ModelReplyToolCallRecord(action_id=name, tool="terminal", arguments={"command": COMMAND})
    result = await supervisor.run(
        RunActionRequest(name=name, sandbox_id=sandbox_id, claim=1, call=call)
    )
    taken = time.perf_counter() - start
    assert result.output == OUTPUT, result
    await supervisor.find(name, "another mount policy")  # A different mark ends the sandbox.
    return taken * 1000


def _bare(engine: EngineWithImages, image: str) -> float:
    """Time a bare `docker run` up to its output, without the container's exit and removal."""
    start = time.perf_counter()
    with subprocess.Popen(
        ["docker", "run", "--rm", "--network=none", image, "sh", "-c", COMMAND],
        env=os.environ | engine.env,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == OUTPUT
        return (time.perf_counter() - start) * 1000


async def _measure(engine: EngineWithImages, rounds: int) -> dict[str, list[float]]:
    image, data = engine.image("debian"), engine.folder / "handrail"
    taken: dict[str, list[float]] = {"bwrap": [], "docker": [], BARE: []}
    with tempfile.TemporaryDirectory() as folder:
        repository(workspace := Path(folder).resolve(), {"README.md": ""})
        async with HostSandboxSupervisorClient(
            data, SandboxResourceLimits(keep=False)
        ) as supervisor:
            for _ in range(rounds + 1):
                for kind, named in (("bwrap", None), ("docker", image)):
                    settings = ConversationCreatedPayload(
                        workspace=str(workspace), sandbox=kind, image=named
                    )
                    taken[kind].append(await _first_command(supervisor, settings, data))
                taken[BARE].append(_bare(engine, image))
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sandboxes", description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="after one that is shown apart")
    rounds = max(1, parser.parse_args().rounds)
    with EngineWithImages() as engine:
        os.environ |= {name: engine.env[name] for name in ("DOCKER_HOST", "DOCKER_CONFIG")}
        version = engine.docker("version", "--format", "{{.Server.Version}}")
        taken = asyncio.run(_measure(engine, rounds))

    print(f"Docker {version}, {rounds} rounds, load {os.getloadavg()[0]:.1f}")
    medians = {kind: statistics.median(times[1:]) for kind, times in taken.items()}
    for kind, (first, *times) in taken.items():
        spread = f"{min(times):.0f} to {max(times):.0f}"
        print(f"{kind:11} median {medians[kind]:4.0f} ms ({spread}); from cold {first:.0f} ms")
    ratio = medians["docker"] / medians[BARE]
    targets = {
        f"bwrap: {medians['bwrap']:.0f} ms (under {BWRAP_MS})": medians["bwrap"] < BWRAP_MS,
        f"docker: {ratio:.2f} times a bare run (within {TIMES_BARE})": ratio <= TIMES_BARE,
    }
    for line, met in targets.items():
        print(line + ("" if met else "  MISSED"))
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
