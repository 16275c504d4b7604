"""What OpenAI's clients send. A field that means nothing to an agent is ignored."""

import binascii
from base64 import b64decode
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.formats.images import media_type
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import IMAGE_BYTES, IMAGES, KIB

_TEXTS = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class NormalizedIncomingOpenAIMessage:
    """A message reduced to its role, text and images."""

    role: str
    text: str
    images: tuple[bytes, ...] = ()


class RawIncomingOpenAIMessage(BaseModel):
    """A message as a client sends it to either API."""

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: str | list[dict[str, Any]] | None = None

    def normalized(self) -> NormalizedIncomingOpenAIMessage:
        if self.type != "message":
            raise InvalidInputError(
                f"An item of type {self.type[:40]} is not supported. Send messages."
            )
        parts = self.content if isinstance(self.content, list) else [{"text": self.content or ""}]
        texts = [part for part in parts if part.get("type", "text") in _TEXTS]
        text = "\n".join(str(part.get("text", "")) for part in texts)
        images = tuple(_image(part) for part in parts if part.get("type", "text") not in _TEXTS)
        if len(images) > IMAGES:
            raise InvalidInputError(f"A message can have at most {IMAGES} images.")
        role = "system" if self.role == "developer" else self.role
        return NormalizedIncomingOpenAIMessage(role, well_formed(text).strip(), images)


Messages = Annotated[list[RawIncomingOpenAIMessage], Field(fail_fast=True)]


class BaseIncomingOpenAIRequest(BaseModel):
    """The fields that Chat Completions and Responses requests share."""

    model: str
    stream: bool | None = False
    user: str | None = None
    tool_choice: Any = None
    handrail: NewConversationSettings = Field(default_factory=NewConversationSettings)
    """The settings to use if the request starts a new conversation."""

    def history(self) -> list[NormalizedIncomingOpenAIMessage]:
        raise NotImplementedError

    def refuse(self, form: dict[str, Any] | None) -> None:
        """Refuses a request that requires the client's own tools or a structured output format."""
        if self.tool_choice not in (None, "auto", "none"):
            raise InvalidInputError(
                "tool_choice: the agent uses its own tools, and calls none of yours."
            )
        if form and form.get("type") != "text":
            raise InvalidInputError("The agent answers in text. Leave out the format.")


class ChatCompletionsRequest(BaseIncomingOpenAIRequest):
    """A request to the Chat Completions API."""

    messages: Messages
    stream_options: dict[str, Any] | None = None
    n: Literal[1] | None = None
    response_format: dict[str, Any] | None = None

    def history(self) -> list[NormalizedIncomingOpenAIMessage]:
        self.refuse(self.response_format)
        return [message.normalized() for message in self.messages]


class IncomingOpenAIResponsesRequest(BaseIncomingOpenAIRequest):
    """A request to the Responses API."""

    input: str | Messages
    instructions: str | None = None
    previous_response_id: str | None = None
    background: Literal[False] | None = None
    conversation: None = None
    text: dict[str, Any] | None = None
    metadata: dict[str, str] | None = None

    def history(self) -> list[NormalizedIncomingOpenAIMessage]:
        self.refuse((self.text or {}).get("format"))
        given = (
            [RawIncomingOpenAIMessage(content=self.input)]
            if isinstance(self.input, str)
            else self.input
        )
        first = (
            [RawIncomingOpenAIMessage(role="system", content=self.instructions)]
            if self.instructions
            else []
        )
        return [message.normalized() for message in first + given]


def _image(part: dict[str, Any]) -> bytes:
    url = part.get("image_url")
    head, _, encoded = str(url.get("url") if isinstance(url, dict) else url).partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise InvalidInputError(
            "Content must be text, or an image as a data: URL. Nothing is fetched."
        )
    try:
        data = b64decode(encoded)
    except (binascii.Error, ValueError):
        data = b""
    if not media_type(data) or len(data) > IMAGE_BYTES:
        raise InvalidInputError(
            f"An image must be a PNG, JPEG, GIF or WebP, up to {IMAGE_BYTES // KIB:,} KiB."
        )
    return data
