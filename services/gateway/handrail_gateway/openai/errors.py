"""The errors that only the OpenAI-compatible routes raise."""

from handrail_schemas.errors import HandrailError, ResourceNotFoundError


class OpenAICompatRouteUnknownModelError(ResourceNotFoundError):
    """The request names a model that is neither `handrail` nor `handrail/MODEL`."""

    code = "model_not_found"


class OpenAIEndpointAgentStoppedError(HandrailError):
    """The agent did not finish."""

    code = "agent_stopped"
