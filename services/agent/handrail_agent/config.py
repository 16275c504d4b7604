"""What an agent service is told by its operator."""

from dataclasses import dataclass

from handrail_agent.condenser import STRATEGIES, Strategy
from handrail_agent.endpoint import ModelConfig
from handrail_agent.routing import Router


@dataclass(frozen=True)
class AgentConfig:
    models: ModelConfig
    router: Router | None = None
    condenser: Strategy | None = STRATEGIES["summarize"]
    summary_model: str | None = None
    """For summaries and titles. By default, the model that has the step."""
    titles: bool = True
