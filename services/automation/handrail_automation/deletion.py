"""Deletes an automation, and stops or detaches its active runs.

No conversation keeps working unnoticed: the caller has to choose to leave it running. A run that is
still open once its automation has gone, such as one that began during the deletion, is stopped.
"""

from contextlib import suppress

from handrail_automation.store import (
    OPEN_STATUSES,
    AutomationStore,
    StoredAutomation,
    StoredAutomationRun,
    ended,
    message_key,
)
from handrail_core.conversations import ConversationStore
from handrail_core.retention.deletions import read_visible
from handrail_schemas.api.automations import ActiveRuns
from handrail_schemas.errors import ResourceNotFoundError, StateConflictError
from handrail_schemas.events.payloads import InterruptPayload
from handrail_schemas.fold.state import ConversationState

DELETED = "The automation was deleted."
NAMED_CONVERSATIONS = 10


async def delete(
    store: AutomationStore, conversations: ConversationStore, name: str, choice: ActiveRuns | None
) -> None:
    while True:
        stored = await store.automation(name)
        active = await store.active_runs(stored)
        if active and choice is None:
            raise StateConflictError(_refusal_message(stored, active))
        if choice == "keep":
            for run in active:
                await _detach_run(store, run.id)
        if await store.automations.swap(name, stored, None):
            break
    if choice == "stop":  # The scheduler would stop them too, but only after this call returned.
        for run in active:
            if run.conversation:
                await interrupt(conversations, run, run.conversation)


async def interrupt(
    conversations: ConversationStore, run: StoredAutomationRun, conversation: str
) -> None:
    """Interrupt the conversation if this run has started it. The call is idempotent."""
    state = ConversationState(conversation)
    async for _ in read_visible(conversations.log, state):
        pass
    if (
        run.status != "reporting"
        and ("user", message_key(run)) in state.seen.keys
        and not state.is_over
    ):
        with suppress(ResourceNotFoundError):  # It has been deleted meanwhile.
            await conversations.post(conversation, InterruptPayload(), f"stop:{run.id}")


async def _detach_run(store: AutomationStore, id: str) -> None:
    while (run := store.runs.rows.get(id)) and run.status in OPEN_STATUSES:
        await store.runs.swap(id, run, ended(run, "skipped", DELETED))


def _refusal_message(stored: StoredAutomation, active: list[StoredAutomationRun]) -> str:
    count = "1 active run" if len(active) == 1 else f"{len(active):,} active runs"
    ids = sorted({run.conversation for run in active if run.conversation})
    named = ", ".join(ids[:NAMED_CONVERSATIONS])
    if len(ids) > NAMED_CONVERSATIONS:
        named += f" and {len(ids) - NAMED_CONVERSATIONS} more"
    where = f" (conversation {named})" if ids else ""
    return (
        f"The automation {stored.name} has {count}{where}, so it was not deleted. "
        "Choose to stop the work (--stop, or active_runs=stop), "
        "or to leave it running (--keep-running, or active_runs=keep)."
    )
