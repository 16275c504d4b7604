"""Asks the user at the terminal about an action that waits for approval."""

import re

from handrail._backends.identity import whoami
from handrail._cli import keyboard
from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail_schemas.events.payloads import ApprovalDecisionPayload
from handrail_schemas.fold.state import ToolCallState

ONCE, ALWAYS = ("y", "yes"), ("a", "always")


async def ask_about(
    view: ConversationPrinter, action: ToolCallState
) -> ApprovalDecisionPayload | None:
    """Ask until the answer is clear. Returns None if the user presses Ctrl-D."""
    view.question(action)
    while True:
        if typed := (await keyboard.take_typed_ahead(keyboard.QUIET_SECONDS)).strip():
            view.print_line(
                f"  Ignored, because it was typed before the question: {typed}", "yellow"
            )
        view.prompt("  Allow it? y, n, a (always, in this conversation), or what to do instead: ")
        if (answer := await keyboard.read_answer()) is None:
            return None
        view.end_prompt()
        word = answer.lower().rstrip(".!")
        # A qualified yes, such as "Yes, but not the second one", is unclear, so ask again.
        if word in (*ONCE, *ALWAYS) or not re.match(r"$|(y|yes|ok|okay|sure)\b", word):
            break
    approved = word in (*ONCE, *ALWAYS)
    return ApprovalDecisionPayload(
        action_id=action.id,
        approved=approved,
        reason="" if approved or word in ("n", "no") else answer,
        scope="conversation" if word in ALWAYS else "once",
        by=whoami(),
    )
