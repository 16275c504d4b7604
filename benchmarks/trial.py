"""One run of one contender, from a cold process to its exit."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT, BenchmarkError, processes
from benchmarks.contenders import Contender, Place
from benchmarks.model import Model

SILENCE_SECONDS = 300  # a warm-up may have programs to fetch
SETTLE_SECONDS = 3  # so that what loads in the background, as Handrail's persister does, is counted

_INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "SSL_CERT_DIR", "SSL_CERT_FILE", "TERM", "USER")
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "no_proxy": "127.0.0.1",
}


@dataclass(frozen=True)
class Sample:
    start_seconds: float
    step_seconds: list[float]
    processes: list[processes.Footprint]


def trial(contender: Contender, programs: Path, folder: Path, steps: int) -> Sample:
    home, log = folder / "home", folder / "output"
    home.mkdir(parents=True, exist_ok=True)
    workspace = Path(tempfile.mkdtemp(prefix="workspace-", dir=folder))
    footprints: list[processes.Footprint] = []

    def weigh() -> None:
        time.sleep(SETTLE_SECONDS)
        footprints.extend(processes.footprints())

    with (
        tempfile.TemporaryDirectory() as sockets,  # a socket's path must be short
        Model(contender.script, steps, weigh) as model,
        log.open("wb") as output,
        processes.contained(),
    ):
        launch = contender.launch(Place(programs, home, workspace, model.url))
        variables = _variables(home, sockets) | launch.variables
        spawned = time.perf_counter()
        process = subprocess.Popen(
            launch.command,
            cwd=workspace,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        problem = _wait(process, model, spawned, steps)
    if problem:
        said = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
        raise BenchmarkError(f"{contender.title}: {problem}. Its output ended:\n{said}")
    gaps = zip(model.replies[:-1], model.arrivals[1:], strict=True)
    return Sample(model.arrivals[0] - spawned, [end - start for start, end in gaps], footprints)


def _variables(home: Path, sockets: str) -> dict[str, str]:
    """The same for all, and without the user's own keys, settings and shell start-up files."""
    kept = {name: os.environ[name] for name in _INHERITED + _PROXIES if name in os.environ}
    # Where the tests unpack nats-server and bwrap. Without them Handrail does so in its warm-up.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(ROOT / ".cache" / "bin")])
    return kept | _OFFLINE | {"PATH": path, "HOME": str(home), "TMUX_TMPDIR": sockets}


def _wait(process: subprocess.Popen[bytes], model: Model, spawned: float, steps: int) -> str | None:
    """Wait for the end of the run. Gives what went wrong, if anything did."""
    while process.returncode is None and not model.problem:
        if time.perf_counter() - max([spawned, *model.replies]) > SILENCE_SECONDS:
            return f"it did nothing for {SILENCE_SECONDS} seconds"
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
    if model.problem:
        return model.problem
    if process.returncode or len(model.replies) != steps + 1:
        return f"it exited with {process.returncode} at request {len(model.replies)} of {steps + 1}"
    return None
