"""The services that webhooks come from. To add one, write a module here and list it below."""

from handrail_automation.sources.base import WebhookSource
from handrail_automation.sources.github import GitHubSource
from handrail_automation.sources.linear import LinearSource
from handrail_automation.sources.slack import SlackSource
from handrail_automation.sources.standard import StandardWebhookSource

SOURCES: dict[str, type[WebhookSource]] = {
    "github": GitHubSource,
    "slack": SlackSource,
    "linear": LinearSource,
    "standard": StandardWebhookSource,
}
