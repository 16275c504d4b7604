"""Helpers for JSON, text, URLs and images that come from outside Handrail."""
