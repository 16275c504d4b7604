"""Finds and parses the hooks of a repository and of its plugins."""
