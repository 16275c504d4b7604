"""Generates a title for a long task, in the background. A failure does not affect any step."""

from handrail_agent.briefing import prompt
from handrail_agent.consulting import Consulting
from handrail_agent.history import History
from handrail_agent.models import Model
from handrail_bus.logs import logger
from handrail_bus.session import Session
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.payloads import Title, UserMessage
from handrail_schemas.results import shorten
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of
from handrail_schemas.values import well_formed

TITLE_CHARS = 80
TASK_CHARS = 3000
FIRST_STEPS = 3  # A worker that takes over within this many steps tries again.


def wants_title(state: State, history: History, model: Model) -> bool:
    """Whether to ask for a title. Small models are not asked: their server often has one cache."""
    if state.titled or state.steps >= FIRST_STEPS or settings_of(state).lineage:
        return False
    return len(_task(history)) > TITLE_CHARS and not model.voice.dialect.compact


async def entitle(session: Session, history: History, models: Consulting, model: Model) -> None:
    task = shorten(_task(history), TASK_CHARS)
    try:
        reply, writer = await models.aside(model, "title", prompt("title"), lambda _: task)
        line = reply.text.strip().partition("\n")[0].strip("#*`\"'. ")
        title = Title(text=well_formed(one_line(line or task, TITLE_CHARS)) or "-", model=writer)
        await session.post(title, "title", cost=reply.cost)
    except HandrailError as error:
        logger.warning("no title was written", error=str(error))


def _task(history: History) -> str:
    source = history.task and history.task.source
    return source.text if isinstance(source, UserMessage) else ""
