"""Approves each action of LOW risk that waits, and leaves the rest to people."""

from handrail import Conversation, HandrailError, Observer

for event in Observer("approval-bot", ["security.verdict"]):
    if (event.payload["decision"], event.payload["risk"]) == ("ask", "LOW"):
        try:
            with Conversation(id=event.conversation_id) as conversation:
                conversation.approve(event.payload["action_id"])
            print("Approved", event.payload["action_id"], flush=True)
        except HandrailError as error:  # most often, somebody else was first
            print(error, flush=True)
