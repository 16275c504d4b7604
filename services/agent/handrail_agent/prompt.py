"""One model's request, kept up to date with the history, and its size. Pure."""

from dataclasses import dataclass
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

    @property
    def tools(self) -> list[dict[str, Any]]:
        return [] if self.voice.dialect.text else self.offered

    @property
    def digest(self) -> str:
        return digest(to_json([self.voice.model, self.messages, self.tools]))


class Prompt:
    """Each entry is worded and weighed once. It is good until the next condensation."""

    def __init__(self, history: History, briefing: Briefing, voice: Voice) -> None:
        self._history, self._voice, self._cut = history, voice, history.condensation
        self._wording = wording = Wording(briefing, voice)
        system, self._offered = wording.start(condensed=self._cut.number > 0)
        self._messages: list[Message] = []
        self._size = 0 if voice.dialect.text else len(to_json(self._offered))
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
        return Draft(
            self._voice,
            alternating(messages) if self._voice.dialect.text else messages,
            self._offered,
            self._size + weight(unheard),
            self._images or any(map(_images_in, unheard)),
        )

    def _add(self, messages: list[Message]) -> None:
        self._messages += messages
        self._size += weight(messages)
        self._images |= any(map(_images_in, messages))


def weight(messages: list[Message]) -> int:
    return sum(len(to_json(message)) + IMAGE_WEIGHT * _images_in(message) for message in messages)


def _images_in(message: Message) -> int:
    return len(message["content"]) - 1 if isinstance(message["content"], list) else 0
