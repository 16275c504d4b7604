"""The two ways to reach a model, behind one interface."""

from handrail_agent.models.drivers.deadline_driver import DeadlineModelDriver
from handrail_agent.models.drivers.direct import ChatCompletionsDriver
from handrail_agent.models.drivers.interface import ModelDriver
from handrail_agent.models.drivers.litellm import LiteLLMDriver
from handrail_schemas.events.payloads import DriverName


def make_drivers() -> dict[DriverName, ModelDriver]:
    """Making a driver costs nothing. Each loads what it needs at its first call."""
    return {
        "direct": DeadlineModelDriver(ChatCompletionsDriver()),
        "litellm": DeadlineModelDriver(LiteLLMDriver()),
    }
