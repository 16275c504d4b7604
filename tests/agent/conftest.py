import pytest

from handrail_agent.models import retries


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    """Make the model client retry almost at once."""
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.01)
