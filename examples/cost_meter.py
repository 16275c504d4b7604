"""Prints each model call's tokens, and its conversation's total since this script started."""

from collections import Counter

from handrail import Observer

totals = Counter()
for event in Observer("cost-meter", ["agent.*", "security.verdict"], void=True):
    if event.cost and event.void != "duplicate":  # a reply that came too late was still paid for
        totals[event.conversation_id] += event.cost.tokens
        print(event.conversation_id, event.cost.tokens, totals[event.conversation_id], flush=True)
