"""Handrail beside its peers, against one instant model. The command is `benchmarks/run`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class BenchmarkError(Exception):
    """No figure can be given. The message says why."""
