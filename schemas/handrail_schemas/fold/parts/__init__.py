"""The parts of `State`. A part knows nothing of the others, and only the fold changes it."""
