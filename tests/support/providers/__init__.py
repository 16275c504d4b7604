"""Fake model providers for three wire formats, which reject what the real providers reject."""

from tests.support.providers.chat import FakeChatCompletions
from tests.support.providers.messages import FakeAnthropicMessages
from tests.support.providers.responses import FakeOpenAIResponses

__all__ = ["FakeAnthropicMessages", "FakeChatCompletions", "FakeOpenAIResponses"]
