"""What every tool is made of."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


Word = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(without_nul)]


class ToolCallError(Exception):
    """A sound call that cannot be carried out. The message is for the model."""


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    name: ClassVar[str]
    sandboxed: ClassVar[bool] = True
    """Otherwise it is answered from the log."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments  # pydantic refuses it
        return {key: value for key, value in arguments.items() if value is not None}
