"""The services that webhooks come from. To add one, write a module here and list it below."""

from handrail_automation.sources.base import Source
from handrail_automation.sources.github import GitHub
from handrail_automation.sources.linear import Linear
from handrail_automation.sources.slack import Slack
from handrail_automation.sources.standard import Standard

SOURCES: dict[str, type[Source]] = {
    "github": GitHub,
    "slack": Slack,
    "linear": Linear,
    "standard": Standard,
}
