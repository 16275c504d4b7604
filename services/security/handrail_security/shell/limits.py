"""Limits on the work of one analysis. Text that exceeds them is HIGH, because it was not read."""

TEXT_CHARS = 256_000
DEPTH = 100  # of the syntax tree, through every script inside a script
STEPS = 20_000  # statements, words and paths
SECONDS = 1.0  # of the thread's processor time, so that a busy machine changes no verdict
ALTERNATIVES = 64  # the words that one word may expand to, and the turns of a loop that are read


class ShellAnalysisLimitExceededError(Exception):
    """An analysis exceeded a limit. The message completes the sentence "it is …"."""
