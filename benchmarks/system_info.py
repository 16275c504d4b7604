"""Describes the hardware and the software versions that a result was measured with."""

import os
import platform
import re
import subprocess
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks.report import BenchmarkContext

_VERSION_FLAGS = {"nats-server": "--version", "bwrap": "--version", "tmux": "-V"}


def describe(bench: BenchmarkContext) -> str:
    facts = {"Hardware": _hardware(), "System": _system(bench.scratch)}
    facts |= {
        contender.title: _versions(contender.package, bench.programs(contender))
        for contender in bench.contenders
    }
    return "\n".join(f"- {name}: {fact}" for name, fact in facts.items())


def describe_helper_programs(bench: BenchmarkContext) -> str:
    """List the versions of the helper programs seen running, which also shows they were used."""
    known = [each for each in bench.programs_seen if each.name in _VERSION_FLAGS]
    versions = {_output_of(each, _VERSION_FLAGS[each.name]).replace(": v", " ") for each in known}
    return f"Seen running: {', '.join(sorted(versions))}\n\n" if versions else ""


def _hardware() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{named[1] if named else platform.machine()}, {cores} cores, {memory:.0f} GiB"


def _system(data: Path) -> str:
    mounts = [each for each in psutil.disk_partitions(True) if data.is_relative_to(each.mountpoint)]
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name}, Linux {platform.release()}, data on {mount.fstype}"


def _versions(package: str, programs: Path) -> str:
    sites = [str(site) for site in programs.parent.glob("lib/python*/site-packages")]
    found = [
        f"{name} {each.version}"
        for name in (package, "litellm")
        for each in distributions(name=name, path=sites)
    ]
    found.append(_output_of(programs / "python", "--version"))
    return ", ".join(found)


def _output_of(program: Path, flag: str) -> str:
    return subprocess.run([program, flag], capture_output=True, text=True).stdout.strip()
