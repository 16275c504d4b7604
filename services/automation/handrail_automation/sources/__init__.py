"""The services that webhooks come from. To add one, write a module here and list it below."""

from handrail_automation.sources.base import BaseVendorWebhookAndReplyAdapter
from handrail_automation.sources.github import GitHubWebhookAndReplyAdapter
from handrail_automation.sources.linear import LinearWebhookAndReplyAdapter
from handrail_automation.sources.slack import SlackWebhookAndReplyAdapter
from handrail_automation.sources.standard import StandardWebhookAdapter

SOURCES: dict[str, type[BaseVendorWebhookAndReplyAdapter]] = {
    "github": GitHubWebhookAndReplyAdapter,
    "slack": SlackWebhookAndReplyAdapter,
    "linear": LinearWebhookAndReplyAdapter,
    "standard": StandardWebhookAdapter,
}
