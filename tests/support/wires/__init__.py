"""Loopback servers for three providers' wire formats, which refuse what the providers refuse."""

from tests.support.wires.chat import ChatWire
from tests.support.wires.messages import MessagesWire
from tests.support.wires.responses import ResponsesWire

__all__ = ["ChatWire", "MessagesWire", "ResponsesWire"]
