"""The error messages of many real servers are classified correctly."""

import pytest

from handrail_agent.models.drivers.interface import ModelError
from handrail_agent.models.drivers.unsupported_requests import classify_error
from tests.support import ROOT

# What it is | the window | the status | what the server said
WORDINGS = (ROOT / "tests/support/providers/wordings.txt").read_text()


@pytest.mark.parametrize("line", WORDINGS.strip().splitlines())
def test_a_provider_error_is_classified_by_its_message(line):
    what, window, status, said = line.split("|")
    error = classify_error(ModelError("code", "cause", "remedy", retry=False), said, int(status))
    found = getattr(error, "what", ""), str(getattr(error, "window", None) or "")
    assert (*found, error.cause) == (what, window, "cause")
