"""Measures the cost of a checkpoint in a repository of 20,000 files.

    .venv/bin/python -m benchmarks.checkpoints

The baseline is the usual way to do this: `git add -A` and `git write-tree` into a second
repository. The baseline stays on the local disk, while Handrail's time includes storing the
checkpoint on the bus.
"""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage

FILES, ROUNDS = 20_000, 30
LIMITS_MS = {"nothing changed": 10, "one file changed": 100}

times: dict[tuple[str, str], list[float]] = {}


@contextmanager
def timed(case: str, who: str = "Handrail") -> Iterator[None]:
    began = time.perf_counter()
    yield
    times.setdefault((case, who), []).append(1000 * (time.perf_counter() - began))


def make_repository(folder: Path) -> list[Path]:
    random = Random(0)
    words = [random.randbytes(4).hex() for _ in range(2000)]
    paths = [folder / f"p{n // 500}/m{n // 20 % 25}/f{n % 20}.py" for n in range(FILES)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(random.choices(words, k=450)))
    (folder / ".gitignore").write_text("__pycache__/\n*.pyc\nbuild/\n")
    git = ["git", "-c", "user.name=-", "-c", "user.email=-", "-c", "gc.auto=0"]
    for command in ("init -q", "add -A", "commit -qm First", "gc -q"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)
    return paths


async def measure(work: Path) -> None:
    folder, home = work / "repository", work / "data"
    paths = make_repository(folder)
    shadow = os.environ | {"GIT_DIR": str(work / "shadow"), "GIT_WORK_TREE": str(folder)}
    subprocess.run(["git", "init", "-q"], env=shadow, check=True)
    await asyncio.sleep(2)  # Neither tool trusts the timestamps of a file that was just written.

    def peer(case: str) -> None:
        with timed(case, "git"):
            for command in (["add", "-A"], ["write-tree"]):
                subprocess.run(["git", *command], env=shadow, check=True, stdout=subprocess.PIPE)

    async with open_bus(load(home=home).model_copy(update={"nats_url": None})) as bus:

        def storage_in(data: Path) -> HostWorkspaceStorage:
            return HostWorkspaceStorage(
                data, "default", bus.log.blobs, lambda _: shutil.which("git") or "", 0
            )

        async with storage_in(home) as first:
            with timed("first"):
                await first.tracker(folder).snapshot(None)
            peer("first")
        async with storage_in(home) as later:
            tracker = later.tracker(folder)
            with timed("first of a later conversation"):
                snapshot = await tracker.snapshot(None)
            for path in Random(1).sample(paths, ROUNDS):
                with timed("nothing changed"):
                    assert not tracker.differs_from(snapshot.chain)
                peer("nothing changed")
                path.write_text(path.read_text() + "\nchanged\n")
                with timed("one file changed"):
                    assert tracker.differs_from(snapshot.chain)
                    snapshot = await tracker.snapshot(snapshot.chain)
                assert snapshot.files == [str(path.relative_to(folder))]
                peer("one file changed")
        async with storage_in(work / "other") as other:
            with timed("restore on another host"):
                await other.restore("c", snapshot.digest)


def main() -> int:
    with tempfile.TemporaryDirectory() as work:
        asyncio.run(measure(Path(work).resolve()))
    median = {key: statistics.median(each) for key, each in times.items()}
    for (case, who), ours in median.items():
        if who == "Handrail":
            line = f"{case}: median {ours:,.2f} ms, worst {max(times[case, who]):,.2f} ms"
            theirs = median.get((case, "git"))
            print(line + (f"; git {theirs:,.1f} ms; ratio {ours / theirs:.4f}" if theirs else ""))
    return int(any(median[case, "Handrail"] > limit for case, limit in LIMITS_MS.items()))


if __name__ == "__main__":
    sys.exit(main())
