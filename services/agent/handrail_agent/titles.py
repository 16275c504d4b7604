"""Generates a title for a long task, in the background. A failure does not affect any step."""

from handrail_agent.history.history import ModelHistoryBuilder
from handrail_agent.model_client import ModelClient
from handrail_agent.models.model import ModelEndpointWithLimitsAndPrices
from handrail_agent.prompt.briefing import prompt
from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.logger import logger
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.events.payloads import ConversationTitlePayload, UserMessagePayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.tools.results import shorten

TITLE_CHARS = 80
TASK_CHARS = 3000
FIRST_STEPS = 3  # A worker that takes over within this many steps tries again.


def wants_title(
    state: ConversationState, history: ModelHistoryBuilder, model: ModelEndpointWithLimitsAndPrices
) -> bool:
    """Whether to ask for a title. Small models are not asked: their server often has one cache."""
    if state.titled or state.steps >= FIRST_STEPS or settings_of(state).lineage:
        return False
    return len(_task(history)) > TITLE_CHARS and not model.target.dialect.compact


async def generate_title(
    session: WorkerConversationSession,
    history: ModelHistoryBuilder,
    models: ModelClient,
    model: ModelEndpointWithLimitsAndPrices,
) -> None:
    task = shorten(_task(history), TASK_CHARS)
    try:
        reply, title_model = await models.ask_auxiliary(
            model, "title", prompt("title"), lambda _: task
        )
        line = reply.text.strip().partition("\n")[0].strip("#*`\"'. ")
        title = ConversationTitlePayload(
            text=well_formed(one_line(line or task, TITLE_CHARS)) or "-", model=title_model
        )
        await session.post(title, "title", cost=reply.cost)
    except HandrailError as error:
        logger.warning("no title was written", error=str(error))


def _task(history: ModelHistoryBuilder) -> str:
    source = history.task and history.task.source
    return source.text if isinstance(source, UserMessagePayload) else ""
