"""The configuration of another vendor's agent, which the runtime runs in a sandbox."""

from typing import Annotated

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import BaseUrl


class ExternalAgentConfig(LazyPydanticModel):
    """How to start an external agent and reach its model, from `[agents.NAME]` in config.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    command: Annotated[list[str], Field(min_length=1)]
    env: dict[str, str] = Field(default_factory=dict)
    """In these values and in the command, `{model_url}` stands for the proxy's URL for the model.
    """
    base_url: BaseUrl
    api_key_variable: str | None = None
    api_key_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] = "Authorization"
