"""Approves every waiting action of LOW risk, and leaves the others for people to answer."""

from handrail import Conversation, HandrailError, Observer

for event in Observer("approval-bot", ["security.verdict", "runtime.observation"]):
    # An action starts to wait for approval at its verdict, or after its hooks have run.
    if event.payload.get("decision") == "ask" or event.payload.get("ruling"):
        try:
            with Conversation(id=event.conversation_id) as conversation:
                for action in conversation.summary().pending:
                    if action.risk == "LOW":
                        conversation.approve(action.action_id)
                        print("Approved", action.action_id, flush=True)
        except HandrailError as error:  # Usually somebody else has answered first.
            print(error, flush=True)
