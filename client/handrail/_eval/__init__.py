"""Runs the tasks of a benchmark as conversations, scores them, and reports."""
