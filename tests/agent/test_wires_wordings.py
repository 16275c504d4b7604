"""Refusals in the words of many servers."""

import pytest

from handrail_agent.drivers.interface import ModelError
from handrail_agent.drivers.misfits import recognised
from tests.support import ROOT

# What it is | the window | the status | what the server said
WORDINGS = (ROOT / "tests/support/wires/wordings.txt").read_text()


@pytest.mark.parametrize("line", WORDINGS.strip().splitlines())
def test_a_refusal_is_known_by_its_words(line):
    what, window, status, said = line.split("|")
    error = recognised(ModelError("code", "cause", "remedy", retry=False), said, int(status))
    found = getattr(error, "what", ""), str(getattr(error, "window", None) or "")
    assert (*found, error.cause) == (what, window, "cause")
