"""What a user's message or interrupt does to work that the agent had already chosen."""

from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.rules.transitions import cancel
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import ToolCallState

_ACT_THROUGH_OTHERS = ("delegate", "handrail.guest")
"""These calls are graded LOW, but they let another agent change things."""


def cancel_overtaken(state: ConversationState) -> None:
    """Cancel the first call that would change something and was chosen without the latest message.

    Later calls are cancelled too, as they may depend on it. Read-only calls before it still run.
    """
    if state.rules < 2 or state.inbox.heard >= state.inbox.latest_user_message:
        return
    actions = step.actions if (step := state.model_step) else []
    for index, action in enumerate(actions):
        if not (action.claim or action.result) and _would_change_something(action):
            cancel(state, actions[index:], ActionDeniedOrCancelledReason("overtaken_by_message"))
            return


def stop_still_running_command(state: ConversationState) -> bool:
    """Have the runtime end a command that is still running. Return False if there is none."""
    if state.rules < 2 or state.still_running_command is None:
        return False
    state.still_running_command.must_stop = True
    return True


def _would_change_something(action: ToolCallState) -> bool:
    if action.verdict is None:
        return False  # this is asked again when the verdict comes
    harmless = action.verdict.risk == "LOW" and action.verdict.decision == "allow"
    return not harmless or action.call.tool in _ACT_THROUGH_OTHERS
