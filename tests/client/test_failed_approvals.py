"""If an approval cannot be posted, the client stops waiting, at a terminal and in an editor."""

import asyncio

import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse

from handrail._acp.session import AcpSession
from handrail._backends.backend import open_backend
from handrail._backends.new_conversations import prepare_conversation, upload_and_create
from handrail._cli import interactive_session, keyboard
from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.events.payloads import ApprovalDecisionPayload, UserMessagePayload
from handrail_schemas.fold.state import ConversationState
from tests.support.services import FINISH, sh
from tests.support.waiting import WAIT_SECONDS

TASK = UserMessagePayload(text="task")


@pytest.fixture
async def lossy_backend(workspace, monkeypatch):
    """A backend that loses the first approval, and a conversation that will need one."""
    with ScriptedModel([sh("true"), FINISH]) as model:
        settings = load(model=model.name, base_url=model.url, confirm="always")
        async with open_backend(settings) as backend:
            id = await upload_and_create(
                backend, prepare_conversation(settings, workspace, False, False), False, {}
            )
            post, faults = backend.conversations.post, [ServiceUnavailableError("The bus is away.")]

            async def lossy(conversation, payload, key=None):
                if isinstance(payload, ApprovalDecisionPayload) and faults:
                    raise faults.pop()
                return await post(conversation, payload, key)

            monkeypatch.setattr(backend.conversations, "post", lossy)
            yield backend, id


class Editor:
    async def session_update(self, **_):
        pass

    async def request_permission(self, **_):
        outcome = AllowedOutcome(outcome="selected", option_id="once")
        return RequestPermissionResponse(outcome=outcome)


async def test_an_acp_prompt_fails_and_the_next_one_succeeds(lossy_backend):
    session = AcpSession(*lossy_backend, Editor(), {})
    async with asyncio.timeout(WAIT_SECONDS):
        with pytest.raises(ServiceUnavailableError, match="away"):
            await session.prompt(TASK)
        assert await session.prompt(TASK) == "end_turn"


async def test_a_foreground_run_reports_the_failure_and_asks_again_when_resumed(
    lossy_backend, monkeypatch
):
    async def yes(_, action):
        return ApprovalDecisionPayload(action_id=action.id, approved=True)

    monkeypatch.setattr(keyboard, "has_terminal", lambda: True)
    monkeypatch.setattr(interactive_session, "ask_about", yes)
    backend, id = lossy_backend
    await backend.conversations.post(id, TASK)
    foreground = interactive_session.InteractiveCliSession(
        backend, state := ConversationState(id), ConversationPrinter(state, json=False)
    )
    async with asyncio.timeout(WAIT_SECONDS):
        with pytest.raises(HandrailError, match=f"away. To carry on: .*resume {id}"):
            await foreground.follow()
        await foreground.follow()
    assert state.status == "finished"
