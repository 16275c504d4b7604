"""Any sender that signs as the Standard Webhooks specification says."""

from handrail_automation.sources.base import (
    BaseVendorWebhookAndReplyAdapter,
    Json,
    WebhookEvent,
    text_at,
)
from handrail_schemas.api.automations import IncomingWebhookRequest


class StandardWebhookAdapter(BaseVendorWebhookAndReplyAdapter):
    """Parses a generic Standard Webhooks delivery. There is nowhere to reply."""

    @staticmethod
    def read(delivery: IncomingWebhookRequest, payload: Json) -> WebhookEvent:
        return WebhookEvent(delivery.headers["webhook-id"], text_at(payload, "type"))
