"""Builds a model's request incrementally as the history grows, and measures its size. Pure."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from handrail_agent.history import History
from handrail_agent.wording import Message, Voice, Wording, alternating
from handrail_schemas.payloads import Briefing
from handrail_schemas.values import digest

IMAGE_WEIGHT = 6000
"""The bytes of text that take as many tokens as a large image."""


@dataclass(frozen=True)
class Draft:
    """A request whose images are still the names of blobs."""

    voice: Voice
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
        return [] if self.voice.dialect.text else self.offered


class Prompt:
    """Renders, encodes and hashes each history entry once. A condensation needs a new builder."""

    def __init__(self, history: History, briefing: Briefing, voice: Voice) -> None:
        self._history, self._voice, self._cut = history, voice, history.condensation
        self._wording = wording = Wording(briefing, voice, self._cut.clipping, history.rules)
        system, self._offered = wording.start(condensed=self._cut.number > 0)
        self._messages: list[Message] = []
        self._tools = to_json([] if voice.dialect.text else self._offered)
        self._size = 0 if voice.dialect.text else len(self._tools)
        self._encoded = bytearray()
        self._hash = sha256(b"[%s,[" % to_json(voice.model))
        self._images, self._entries = False, 0
        self._add([system, *(message for note in history.kept for message in wording.entry(note))])
        if self._cut.summarized:
            self._add([wording.summary(self._cut.summarized, self._cut.summary, history.plan)])

    def draft(self) -> Draft:
        for entry in self._history.entries[self._entries :]:
            self._add(self._wording.entry(entry, self._cut.trimmed))
        self._entries = len(self._history.entries)
        unheard = [m for note in self._history.unheard for m in self._wording.entry(note)]
        messages = self._messages + unheard
        if self._voice.dialect.text:
            encoded = to_json(messages := alternating(messages))
            named = digest(b"[%s,%s,[]]" % (to_json(self._voice.model), encoded))
        else:
            rest = b"".join(b"," + to_json(message) for message in unheard) + b"]"
            encoded = b"".join([b"[", self._encoded, rest])
            (whole := self._hash.copy()).update(b"%s,%s]" % (rest, self._tools))
            named = f"sha256:{whole.hexdigest()}"
        size, images = self._size + weight(unheard), self._images or any(map(_images_in, unheard))
        return Draft(self._voice, messages, self._offered, size, images, encoded, named)

    def _add(self, messages: list[Message]) -> None:
        for message in messages:
            data, images = to_json(message), _images_in(message)
            self._size += len(data) + IMAGE_WEIGHT * images
            self._images |= bool(images)
            self._encoded += (piece := b"," + data if self._messages else data)
            self._hash.update(piece)
            self._messages.append(message)


def weight(messages: list[Message]) -> int:
    return sum(len(to_json(message)) + IMAGE_WEIGHT * _images_in(message) for message in messages)


def _images_in(message: Message) -> int:
    return len(message["content"]) - 1 if isinstance(message["content"], list) else 0
