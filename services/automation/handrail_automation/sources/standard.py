"""Any sender that signs as the Standard Webhooks specification says."""

from handrail_automation import signatures
from handrail_automation.sources.base import Happening, Json, Source, at
from handrail_schemas.automations import Delivery


class Standard(Source):
    @staticmethod
    def is_genuine(delivery: Delivery, secret: str) -> bool:
        id, time, given = (
            delivery.headers.get(f"webhook-{n}", "") for n in ("id", "timestamp", "signature")
        )
        wanted = signatures.standard(secret, id, time, delivery.body)
        signed = any(signatures.same(each, wanted) for each in given.split())
        return bool(id) and signed and signatures.is_fresh(time, delivery.at)

    @staticmethod
    def read(delivery: Delivery, payload: Json) -> Happening:
        return Happening(delivery.headers["webhook-id"], at(payload, "type"))
