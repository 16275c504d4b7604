"""Idempotency, JSON limits and tracing for authenticated requests."""
