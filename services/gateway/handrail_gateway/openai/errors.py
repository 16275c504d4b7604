"""The errors that only the OpenAI-compatible routes raise."""

from handrail_schemas.errors import HandrailError, ResourceNotFoundError


class ModelNotFoundError(ResourceNotFoundError):
    """The request names a model that is neither `handrail` nor `handrail/MODEL`."""

    code = "model_not_found"


class AgentDidNotFinishError(HandrailError):
    """The agent did not finish."""

    code = "agent_stopped"
