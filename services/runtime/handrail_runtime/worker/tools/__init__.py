"""The parts of tools that run in the worker, because they need the log."""
