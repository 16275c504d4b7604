"""Benchmarks Handrail and its peers against a scripted model. Run them with `benchmarks/run`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class BenchmarkError(Exception):
    """A measurement could not be taken. The message says why."""
