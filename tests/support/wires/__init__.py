"""Fake model providers for three wire formats, which reject what the real providers reject."""

from tests.support.wires.chat import ChatWire
from tests.support.wires.messages import MessagesWire
from tests.support.wires.responses import ResponsesWire

__all__ = ["ChatWire", "MessagesWire", "ResponsesWire"]
