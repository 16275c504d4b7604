"""Any sender that signs as the Standard Webhooks specification says."""

from handrail_automation.sources.base import Happening, Json, Source, at
from handrail_schemas.automations import Delivery


class Standard(Source):
    """Parses a generic Standard Webhooks delivery. There is nowhere to reply."""

    @staticmethod
    def read(delivery: Delivery, payload: Json) -> Happening:
        return Happening(delivery.headers["webhook-id"], at(payload, "type"))
