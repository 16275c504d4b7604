"""The hardware and the versions that a result was taken with."""

import os
import platform
import re
import subprocess
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks.contenders import Contender
from benchmarks.trial import Sample

_VERSION_FLAGS = {"nats-server": "--version", "bwrap": "--version", "tmux": "-V"}


def describe(
    programs: dict[Contender, Path], samples: dict[Contender, list[Sample]], data: Path
) -> dict[str, str]:
    versions = {
        contender.title: _versions(contender.package, folder, samples[contender][0])
        for contender, folder in programs.items()
    }
    return {"Hardware": _hardware(), "System": _system(data)} | versions


def _hardware() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{named[1] if named else platform.machine()}, {cores} cores, {memory:.0f} GiB"


def _system(data: Path) -> str:
    mounts = [each for each in psutil.disk_partitions(True) if data.is_relative_to(each.mountpoint)]
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name}, Linux {platform.release()}, data on {mount.fstype}"


def _versions(package: str, programs: Path, sample: Sample) -> str:
    sites = [str(site) for site in programs.parent.glob("lib/python*/site-packages")]
    found = [
        f"{name} {each.version}"
        for name in (package, "litellm")
        for each in distributions(name=name, path=sites)
    ]
    found.append(_says(programs / "python", "--version"))
    # The helpers that were seen running, so the report also shows that they were in use.
    for program in sorted({Path(process.program) for process in sample.processes}):
        if flag := _VERSION_FLAGS.get(program.name):
            found.append(_says(program, flag).replace(": v", " "))
    return ", ".join(found)


def _says(program: Path, flag: str) -> str:
    return subprocess.run([program, flag], capture_output=True, text=True).stdout.strip()
