"""Builds a model's request incrementally as the history grows, and measures its size.

It does no I/O.
"""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from handrail_agent.history.history import ModelHistoryBuilder
from handrail_agent.prompt.renderer import (
    Message,
    ModelPromptMessageRenderer,
    PromptTargetModel,
    merge_user_messages,
)
from handrail_schemas.events.payloads import SystemPromptAndToolsPayload
from handrail_schemas.formats.json_values import digest

IMAGE_EQUIVALENT_BYTES = 6000
"""The bytes of text that take as many tokens as a large image."""


@dataclass(frozen=True)
class ModelRequestWithImageRefs:
    """A request whose images are still the names of blobs."""

    target: PromptTargetModel
    messages: list[Message]
    offered: list[dict[str, Any]]
    size: int
    images: bool
    encoded: bytes
    """The messages, as JSON."""
    digest: str
    """The digest of the JSON list `[model, messages, tools]`."""

    @property
    def tools(self) -> list[dict[str, Any]]:
        return [] if self.target.dialect.text else self.offered


class PromptBuilder:
    """Renders, encodes and hashes each history entry once. A condensation needs a new builder."""

    def __init__(
        self,
        history: ModelHistoryBuilder,
        briefing: SystemPromptAndToolsPayload,
        target: PromptTargetModel,
    ) -> None:
        self._history, self._target, self._cut = history, target, history.condensation
        self._renderer = renderer = ModelPromptMessageRenderer(
            briefing, target, self._cut.clipping, history.rules
        )
        system, self._offered = renderer.start(condensed=self._cut.number > 0)
        self._messages: list[Message] = []
        self._tools = to_json([] if target.dialect.text else self._offered)
        self._size = 0 if target.dialect.text else len(self._tools)
        self._encoded = bytearray()
        self._hash = sha256(b"[%s,[" % to_json(target.model))
        self._images, self._entries = False, 0
        self._add([system, *(message for note in history.kept for message in renderer.entry(note))])
        if self._cut.summarized:
            self._add([renderer.summary(self._cut.summarized, self._cut.summary, history.plan)])

    def draft(self) -> ModelRequestWithImageRefs:
        for entry in self._history.entries[self._entries :]:
            self._add(self._renderer.entry(entry, self._cut.trimmed))
        self._entries = len(self._history.entries)
        unsent = [m for note in self._history.unsent_notes for m in self._renderer.entry(note)]
        messages = self._messages + unsent
        if self._target.dialect.text:
            encoded = to_json(messages := merge_user_messages(messages))
            named = digest(b"[%s,%s,[]]" % (to_json(self._target.model), encoded))
        else:
            rest = b"".join(b"," + to_json(message) for message in unsent) + b"]"
            encoded = b"".join([b"[", self._encoded, rest])
            (whole := self._hash.copy()).update(b"%s,%s]" % (rest, self._tools))
            named = f"sha256:{whole.hexdigest()}"
        size, images = (
            self._size + estimated_bytes(unsent),
            self._images or any(map(_images_in, unsent)),
        )
        return ModelRequestWithImageRefs(
            self._target, messages, self._offered, size, images, encoded, named
        )

    def _add(self, messages: list[Message]) -> None:
        for message in messages:
            data, images = to_json(message), _images_in(message)
            self._size += len(data) + IMAGE_EQUIVALENT_BYTES * images
            self._images |= bool(images)
            self._encoded += (piece := b"," + data if self._messages else data)
            self._hash.update(piece)
            self._messages.append(message)


def estimated_bytes(messages: list[Message]) -> int:
    return sum(
        len(to_json(message)) + IMAGE_EQUIVALENT_BYTES * _images_in(message) for message in messages
    )


def _images_in(message: Message) -> int:
    return len(message["content"]) - 1 if isinstance(message["content"], list) else 0
