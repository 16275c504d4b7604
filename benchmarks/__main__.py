"""Times Handrail, the OpenHands SDK and mini-swe-agent against one instant model on loopback.

Exits 1 when a target is missed, and 2 when the benchmark could not be run.
"""

import argparse
import fcntl
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import ROOT, BenchmarkError, report, setting
from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.environments import Environments
from benchmarks.trial import Sample, trial

MOST_STEPS = 499  # Handrail and OpenHands stop at 500 replies by default, and one ends the task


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
        # Not in /tmp, which is often memory: a durable write must cost what it costs a user.
        tempfile.TemporaryDirectory(prefix="run-", dir=options.cache) as scratch,
    ):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchmarkError(f"Another one is using {options.cache}.") from None
        environments = Environments(options.cache, options.peer_python)
        programs = {each: environments.prepare(each.package) for each in chosen}
        samples = _measure(programs, Path(scratch), options.steps, options.runs)
        facts = setting.describe(programs, samples, options.cache)

    figures = {contender: report.summarise(runs) for contender, runs in samples.items()}
    print(report.render(figures, facts, options.steps, options.runs))
    if options.json:
        raw = {each.name: [asdict(run) for run in runs] for each, runs in samples.items()}
        options.json.write_text(json.dumps({"setting": facts, "samples": raw}, indent=2) + "\n")
    return 1 if report.any_missed(figures) else 0


def _measure(
    programs: dict[Contender, Path], scratch: Path, steps: int, runs: int
) -> dict[Contender, list[Sample]]:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[Contender, list[Sample]] = {contender: [] for contender in programs}
    for turn in range(runs + 1):
        for contender, folder in programs.items():
            label = f"Run {turn} of {runs}" if turn else "Warm-up"
            print(f"{label}: {contender.title}", file=sys.stderr)
            sample = trial(contender, folder, scratch / contender.name, steps)
            if turn:
                samples[contender].append(sample)
    return samples


def _options() -> argparse.Namespace:
    names = [contender.name for contender in CONTENDERS]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "handrail-benchmarks"
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add = parser.add_argument
    add("--steps", type=int, default=50, metavar="N", help="commands in a run (%(default)s)")
    add("--runs", type=int, default=3, metavar="N", help="runs after the warm-up (%(default)s)")
    add(
        "--only",
        action="extend",
        nargs="+",
        choices=names,
        metavar="NAME",
        help=f"one or more of {', '.join(names)}",
    )
    add("--json", type=Path, metavar="FILE", help="write the raw samples there")
    add("--cache", type=Path, default=cache, metavar="DIR", help="for environments (%(default)s)")
    add("--peer-python", metavar="PYTHON", help="Python 3.12, for OpenHands (looked for if unset)")
    options = parser.parse_args()
    options.cache = options.cache.expanduser().resolve()
    if sys.platform != "linux":
        parser.error("it needs Linux")
    if not 1 <= options.steps <= MOST_STEPS:
        parser.error(f"--steps must be from 1 to {MOST_STEPS}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    if options.cache.is_relative_to(ROOT):
        parser.error("--cache must be outside the repository")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error("--json must name a file in a folder that exists")
    return options


if __name__ == "__main__":
    sys.exit(main())
