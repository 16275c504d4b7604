"""Keeps a request within its model's context window. Nothing is removed from the log."""
