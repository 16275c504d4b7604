"""Deletes an automation, and stops or detaches its active runs.

No conversation keeps working unnoticed: the caller has to choose to leave it running. A run that is
still open once its automation has gone, such as one that began during the deletion, is stopped.
"""

from handrail_automation.ledger import OPEN, Kept, KeptRun, Ledger, ended, message_key
from handrail_bus.conversations import Conversations
from handrail_schemas.automations import ActiveRuns
from handrail_schemas.errors import Refused
from handrail_schemas.payloads import Interrupt
from handrail_schemas.state import State

DELETED = "The automation was deleted."
NAMED_CONVERSATIONS = 10


async def delete(
    ledger: Ledger, conversations: Conversations, name: str, choice: ActiveRuns | None
) -> None:
    while True:
        kept = await ledger.automation(name)
        active = await ledger.active_runs(kept)
        if active and choice is None:
            raise Refused(_why_not(kept, active))
        if choice == "keep":
            for run in active:
                await _let_go(ledger, run.id)
        if await ledger.automations.swap(name, kept, None):
            break
    if choice == "stop":  # The scheduler would stop them too, but only after this call returned.
        for run in active:
            if run.conversation:
                await interrupt(conversations, run, run.conversation)


async def interrupt(conversations: Conversations, run: KeptRun, conversation: str) -> None:
    """Interrupt the conversation if this run has started it. The call is idempotent."""
    state = State(conversation)
    async for _ in conversations.read(state):
        pass
    if run.status != "reporting" and ("user", message_key(run)) in state.keys and not state.is_over:
        await conversations.post(conversation, Interrupt(), f"stop:{run.id}")


async def _let_go(ledger: Ledger, id: str) -> None:
    while (run := ledger.runs.rows.get(id)) and run.status in OPEN:
        await ledger.runs.swap(id, run, ended(run, "skipped", DELETED))


def _why_not(kept: Kept, active: list[KeptRun]) -> str:
    count = "1 active run" if len(active) == 1 else f"{len(active):,} active runs"
    ids = sorted({run.conversation for run in active if run.conversation})
    named = ", ".join(ids[:NAMED_CONVERSATIONS])
    if len(ids) > NAMED_CONVERSATIONS:
        named += f" and {len(ids) - NAMED_CONVERSATIONS} more"
    where = f" (conversation {named})" if ids else ""
    return (
        f"The automation {kept.name} has {count}{where}, so it was not deleted. "
        "Choose to stop the work (--stop, or active_runs=stop), "
        "or to leave it running (--keep-running, or active_runs=keep)."
    )
