"""Times Handrail, the OpenHands SDK and mini-swe-agent against one scripted model on loopback.

Exits 1 when a target is missed, and 2 when the benchmark could not be run.
"""

import argparse
import fcntl
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import ROOT, BenchmarkError, chart, cold_runs, server_load, stored, system_info
from benchmarks.contenders import CONTENDERS
from benchmarks.environments import Environments
from benchmarks.report import BenchmarkContext, table

_PARTS = (
    cold_runs.steps,
    cold_runs.long,
    server_load.warm,
    server_load.fifty,
    server_load.thousand,
    server_load.replicas,
)
PARTS = {part.__name__: part for part in (*_PARTS, stored.stored)}


def main() -> int:
    options = _options()
    for stop in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that the contender is ended too
        signal.signal(stop, signal.default_int_handler)
    try:
        return _benchmark(options)
    except (BenchmarkError, OSError) as error:
        print(f"The benchmark failed. {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _benchmark(options: argparse.Namespace) -> int:
    chosen = [each for each in CONTENDERS if not options.only or each.name in options.only]
    options.cache.mkdir(parents=True, exist_ok=True)
    with (
        open(options.cache / "lock", "w") as lock,
        # Avoid /tmp, which is often held in memory. A durable write must cost what it costs a user.
        tempfile.TemporaryDirectory(prefix="run-", dir=options.cache) as scratch,
    ):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchmarkError(f"Another one is using {options.cache}.") from None
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        os.environ["PATH"] += os.pathsep + str(ROOT / ".cache" / "bin")
        environments = Environments(options.cache, options.peer_python)
        bench = BenchmarkContext(environments, Path(scratch), chosen, options.runs)
        print(system_info.describe(bench), end="\n\n", flush=True)
        for name in options.parts or PARTS:
            print(PARTS[name](bench), end="\n\n", flush=True)
            if options.chart and PARTS[name] is cold_runs.long:
                chart.draw(bench.curves, options.chart)
        print(system_info.describe_helper_programs(bench), end="")
    if bench.targets:
        print(table(["Target", "Measured", "Limit", "Result"], bench.targets))
    return int(any(target[-1] == "missed" for target in bench.targets))


def _options() -> argparse.Namespace:
    names = [contender.name for contender in CONTENDERS]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "handrail-benchmarks"
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--runs", type=int, default=3, metavar="N", help="runs of `steps` (%(default)s)")
    add(
        "--only",
        action="extend",
        nargs="+",
        choices=names,
        metavar="NAME",
        help=f"one or more of {', '.join(names)}",
    )
    add("--chart", type=Path, metavar="FILE", help="draw `long` there, as a PNG")
    add("--cache", type=Path, default=cache, metavar="DIR", help="for environments (%(default)s)")
    add("--peer-python", metavar="PYTHON", help="Python 3.12, for OpenHands (looked for if unset)")
    options = parser.parse_args()
    options.cache = options.cache.expanduser().resolve()
    if sys.platform != "linux":
        parser.error("it needs Linux")
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    if options.cache.is_relative_to(ROOT):
        parser.error("--cache must be outside the repository")
    if options.chart and (options.chart.suffix != ".png" or not options.chart.parent.is_dir()):
        parser.error("--chart must name a .png in a folder that exists")
    return options


if __name__ == "__main__":
    sys.exit(main())
