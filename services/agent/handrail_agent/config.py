"""The agent service's configuration."""

from dataclasses import dataclass

from handrail_agent.condenser.strategies import STRATEGIES
from handrail_agent.models.endpoint import AgentServiceModelSettings
from handrail_schemas.config.condenser import Strategy
from handrail_schemas.config.router import Router


@dataclass(frozen=True)
class AgentModelAndCondenserConfig:
    """The operator's choice of models, router and condenser."""

    models: AgentServiceModelSettings
    router: Router | None = None
    condenser: Strategy | None = STRATEGIES["summarize"]
    summary_model: str | None = None
    """The model that writes summaries and titles. By default, the current step's model does."""
    titles: bool = True
