"""The error messages of many real servers are classified correctly."""

import pytest

from handrail_agent.models.drivers.interface import ModelError
from handrail_agent.models.drivers.unsupported_requests import classify_error
from tests.support import ROOT

# Each line has four fields: the kind of error, the context window, the HTTP status and the message.
ERROR_MESSAGES = (ROOT / "tests/support/providers/wordings.txt").read_text()


@pytest.mark.parametrize("line", ERROR_MESSAGES.strip().splitlines())
def test_a_provider_error_is_classified_by_its_message(line):
    what, window, status, message = line.split("|")
    error = classify_error(ModelError("code", "cause", "remedy", retry=False), message, int(status))
    found = getattr(error, "what", ""), str(getattr(error, "window", None) or "")
    assert (*found, error.cause) == (what, window, "cause")
