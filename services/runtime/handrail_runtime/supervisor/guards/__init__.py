"""Protects the user's credentials and git repositories while actions run."""
