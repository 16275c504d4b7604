"""Approves each action of LOW risk that waits, and leaves the rest to people."""

from handrail import Conversation, HandrailError, Observer

for event in Observer("approval-bot", ["security.verdict", "runtime.observation"]):
    # An action begins to wait at its verdict, or once its hooks have ruled.
    if event.payload.get("decision") == "ask" or event.payload.get("ruling"):
        try:
            with Conversation(id=event.conversation_id) as conversation:
                for action in conversation.summary().pending:
                    if action.risk == "LOW":
                        conversation.approve(action.action_id)
                        print("Approved", action.action_id, flush=True)
        except HandrailError as error:  # most often, somebody else was first
            print(error, flush=True)
