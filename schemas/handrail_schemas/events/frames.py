"""The live progress messages that readers get between events. They are not stored."""

from pydantic import ConfigDict

from handrail_schemas.base_model import LazyPydanticModel


class LiveProgressFrame(LazyPydanticModel):
    """A progress message, which may be lost. The event that ends the work has the whole result."""

    model_config = ConfigDict(frozen=True)

    type: str
    """`text` from the model, `output` from a command, `status` from a service, or `retry`,
    after which the text starts again."""
    work: str
    """`think:<turn>` or `execute:<action id>`, among others."""
    text: str
