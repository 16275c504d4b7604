"""The requests that a hand-written log leads to."""

from handrail_agent.briefing import brief
from handrail_agent.history import History
from handrail_agent.prompt import Prompt
from handrail_agent.wording import Voice
from handrail_schemas.payloads import Dialect, Guidance


class Listener(History):
    def __init__(self, story):
        super().__init__(story.state)
        story.listeners.append(self.see)

    def draft(self, model="", **dialect):
        state = self._state
        briefing = state.briefing or brief(state.settings, state.guidance or Guidance())
        return Prompt(self, briefing, Voice(model, Dialect(**dialect))).draft()

    def messages(self, model="", **dialect):
        """Without the system prompt."""
        return self.draft(model, **dialect).messages[1:]
