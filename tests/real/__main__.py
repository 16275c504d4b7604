"""Prints how many of ten small tasks a real model gets done: python -m tests.real"""

import argparse
import os
import tempfile
from pathlib import Path

from handrail_common import programs
from handrail_schemas.errors import one_line
from tests.real.model import NAME, served
from tests.real.tasks import MEASURED, PRACTICE
from tests.real.trial import attempt
from tests.support import CACHE


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.real", description=__doc__)
    parser.add_argument("--practice", action="store_true", help="the tasks for tuning prompts")
    tasks = PRACTICE if parser.parse_args().practice else MEASURED
    for name in programs.PACKAGES:
        os.environ["PATH"] += os.pathsep + str(Path(programs.find(name, CACHE)).parent)

    folder, outcomes = Path(tempfile.mkdtemp(prefix="handrail-real-")), []
    with served(folder / "server.log") as url:
        print(f"{'task':10} check exit steps last words")
        for task in tasks:
            outcomes.append(outcome := attempt(task, url, folder / task.name))
            check = "pass" if outcome.passed else "FAIL"
            status = "-" if outcome.status is None else outcome.status
            said = one_line(outcome.said, 70)
            print(f"{task.name:10} {check:5} {status:>4} {outcome.steps:5} {said}", flush=True)
    passed = [outcome for outcome in outcomes if outcome.passed]
    clean = sum(outcome.status == 0 for outcome in passed)
    print(f"{NAME} passed {len(passed)} of {len(tasks)}, and {clean} of those runs exited 0.")
    print(f"The workspaces and logs are in {folder}.")


if __name__ == "__main__":
    main()
