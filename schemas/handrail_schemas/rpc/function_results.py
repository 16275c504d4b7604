"""The result of a user's function, on its way to the runtime."""

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import UserFunctionCallClaimPayload


class UserFunctionResult(LazyPydanticModel):
    """What a user's function returned."""

    model_config = ConfigDict(frozen=True)

    output: str = ""
    failed: bool = False
    images: list[str] = Field(default_factory=list)
    """The images, in base64."""


def encryption_label(conversation: str, handling: UserFunctionCallClaimPayload) -> tuple[str, ...]:
    """Return the label that is needed to decrypt the result. A secret's has one part fewer."""
    return "result", conversation, handling.action_id, handling.holder
