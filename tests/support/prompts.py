"""Builds the model requests that a hand-written log leads to."""

from handrail_agent.history.history import ModelHistoryBuilder
from handrail_agent.prompt.briefing import build_briefing
from handrail_agent.prompt.builder import PromptBuilder
from handrail_agent.prompt.renderer import PromptTargetModel
from handrail_schemas.events.payloads import ModelRequestFormatOptions, ProjectInstructionsPayload


class LiveHistory(ModelHistoryBuilder):
    """A history that follows a hand-written log as events are added to it."""

    def __init__(self, builder):
        super().__init__(builder.state)
        builder.listeners.append(self.on_event)

    def draft(self, model="", **dialect):
        """Return the draft of the next request to `model`."""
        state = self._state
        briefing = state.briefing or build_briefing(
            state.settings, state.guidance or ProjectInstructionsPayload()
        )
        return PromptBuilder(
            self, briefing, PromptTargetModel(model, ModelRequestFormatOptions(**dialect))
        ).draft()

    def messages(self, model="", **dialect):
        """Return the messages of the next request, without the system prompt."""
        return self.draft(model, **dialect).messages[1:]
