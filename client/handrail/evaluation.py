"""The classes for writing your own benchmark, which `handrail eval run FILE.py` runs."""

from handrail._eval.adapter import Attempt, Benchmark, Ran, Score, Script, Task

__all__ = ["Attempt", "Benchmark", "Ran", "Score", "Script", "Task"]
