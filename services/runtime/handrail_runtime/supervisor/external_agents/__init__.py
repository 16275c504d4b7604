"""Runs an external agent in the sandbox, and speaks the Agent Client Protocol to it."""
