"""Decides whether a request is allowed: its origin, key, rate and role."""
