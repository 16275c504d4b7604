"""Starts a contender's processes, and times one task from a cold start to its exit."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT, BenchmarkError, processes
from benchmarks.contenders import Contender, LaunchCommand, LaunchContext
from benchmarks.model import ModelServer

# Memory is measured after this wait, to include what loads in the background, like the persister.
SETTLE_SECONDS = 3

_INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "SSL_CERT_DIR", "SSL_CERT_FILE", "TERM", "USER")
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "no_proxy": "127.0.0.1",
}

Spawn = Callable[[LaunchCommand, Path], subprocess.Popen[bytes]]
"""Starts a process in a folder."""


@dataclass(frozen=True)
class TrialResult:
    """The timings and the memory use of one run of one contender."""

    start_seconds: float
    step_seconds: list[float]
    processes: list[processes.ProcessMemory]


@contextmanager
def process_spawner(home: Path) -> Iterator[Spawn]:
    """Yield a function that starts processes, all of which are ended with the block.

    A `BenchmarkError` from the block is raised again with the last lines of their output.
    """
    home.mkdir(parents=True, exist_ok=True)
    log = home.with_name("output")

    def spawn(launch: LaunchCommand, folder: Path) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            launch.command,
            cwd=folder,
            env=_variables(home, sockets) | launch.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    try:
        with (
            tempfile.TemporaryDirectory() as sockets,  # a socket's path must be short
            log.open("wb") as output,
            processes.kill_descendants_on_exit(),
        ):
            yield spawn
    except BenchmarkError as error:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
        raise BenchmarkError(f"{home.parent.name}: {error}. Its output ended:\n{tail}") from None


def trial(
    contender: Contender, programs: Path, folder: Path, steps: int, command: str
) -> TrialResult:
    memory: list[processes.ProcessMemory] = []

    def measure_memory() -> None:
        time.sleep(SETTLE_SECONDS)
        memory.extend(processes.memory_by_process())

    with (
        ModelServer(contender.script, steps, command) as model,
        process_spawner(folder / "home") as spawn,
    ):
        model.before_ending = measure_memory
        workspace = Path(tempfile.mkdtemp(prefix="workspace-", dir=folder))
        launch = contender.launch(LaunchContext(programs, folder / "home", workspace, model.url))
        spawned = time.perf_counter()
        process = spawn(launch, workspace)
        model.wait(lambda: process.poll() is not None)
        job = model.jobs[0]
        if process.returncode or not job.ended:
            raise BenchmarkError(f"it exited with {process.returncode} at step {len(job.replies)}")
    return TrialResult(job.arrivals[0] - spawned, job.steps, memory)


def _variables(home: Path, sockets: str) -> dict[str, str]:
    """Return the environment for every contender, without the user's keys, settings or home."""
    kept = {name: os.environ[name] for name in _INHERITED + _PROXIES if name in os.environ}
    # The tests unpack nats-server and bwrap here. If absent, Handrail fetches them in the warm-up.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(ROOT / ".cache" / "bin")])
    return kept | _OFFLINE | {"PATH": path, "HOME": str(home), "TMUX_TMPDIR": sockets}
