"""The two ways to reach a model, behind one interface."""

from handrail_agent.drivers.direct import DirectDriver
from handrail_agent.drivers.interface import Driver
from handrail_agent.drivers.litellm import LiteLLMDriver
from handrail_agent.drivers.supervised import SupervisedDriver
from handrail_schemas.payloads import DriverName


def make_drivers() -> dict[DriverName, Driver]:
    """Making a driver costs nothing. Each loads what it needs at its first call."""
    return {
        "direct": SupervisedDriver(DirectDriver()),
        "litellm": SupervisedDriver(LiteLLMDriver()),
    }
