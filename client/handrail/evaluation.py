"""What a benchmark of your own is made of. `handrail eval run FILE.py` runs it."""

from handrail._eval.adapter import Attempt, Benchmark, Ran, Score, Script, Task

__all__ = ["Attempt", "Benchmark", "Ran", "Score", "Script", "Task"]
