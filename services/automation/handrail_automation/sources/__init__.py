"""The services that webhooks come from. To add one, write a module here and list it below."""

from handrail_automation.sources.base import BaseVendorWebhookAndReplyAdapter
from handrail_automation.sources.github import GitHubWebhookAdapter
from handrail_automation.sources.linear import LinearWebhookAdapter
from handrail_automation.sources.slack import SlackWebhookAdapter
from handrail_automation.sources.standard import StandardWebhookAdapter

SOURCES: dict[str, type[BaseVendorWebhookAndReplyAdapter]] = {
    "github": GitHubWebhookAdapter,
    "slack": SlackWebhookAdapter,
    "linear": LinearWebhookAdapter,
    "standard": StandardWebhookAdapter,
}
