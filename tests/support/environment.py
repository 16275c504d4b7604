"""Keeps the developer's own settings, keys and Docker away from a test."""

import os


def isolate(monkeypatch, data, empty_folder):
    """Clear the developer's settings from the environment, and use `data` as the data folder."""
    for name in list(os.environ):
        if name.startswith(("HANDRAIL_", "OTEL_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HANDRAIL_HOME", str(data))
    monkeypatch.setenv("HANDRAIL_GUIDANCE_HOME", str(empty_folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{empty_folder}/no-engine")
