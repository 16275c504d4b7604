"""Checks a conversation against its log, what its user saw, and the ledger of its commands."""

import re
from collections import Counter, defaultdict


def violations(events, user, ledger, patch):
    """Yield a message for each broken guarantee.

    `events` are the conversation's events as JSON, including void ones. `ledger` counts the lines
    `begin NAME` and `end NAME`. Each command also appends its name to a file in the workspace, and
    `patch` is the workspace's diff.
    """
    counted = [event for event in events if not event["void"]]
    if any(event["kind"] in ("error", "resume") for event in counted):
        yield f"it did not go on unaided: {[e['payload'] for e in counted if e['kind'] == 'error']}"
    if problems := [e["payload"]["problem"] for e in counted if e["payload"].get("problem")]:
        yield f"checkpoints failed: {problems}"
    for text, event in user.acknowledged:
        if not any(e["payload"].get("text") == text for e in counted):
            yield f"the message of event {event['seq']} is not whole"
    stored = {(event["seq"], event["event_id"]) for event in events}
    for _, event in user.acknowledged:
        if (event["seq"], event["event_id"]) not in stored:
            yield f"the acknowledged event {event['seq']} is missing"
    if user.received != events:
        yield "the socket did not carry each event once and in order"

    controller = None
    for event in counted:
        by, name = event["payload"].get("by"), f"{event['actor']}.{event['kind']}"
        allowed = controller in (None, by) or event["payload"].get("force")
        if name in ("agent.action", "user.action", "user.takeover") and not allowed:
            yield f"event {event['seq']} counted while {controller} had control"
        controller = {"takeover": by, "release": None}.get(event["kind"], controller)

    actions = [event["payload"] for event in counted if event["kind"] == "action"]
    calls = [call for action in actions for call in action.get("calls", [action])]
    results = {
        e["payload"]["action_id"]: e["payload"] for e in counted if e["kind"] == "observation"
    }
    lost = {id for e in counted if e["kind"] == "restored" for id in e["payload"]["lost"]}
    approvals = defaultdict(list)
    for event in (each for each in counted if each["kind"] == "approval"):
        approvals[event["payload"]["action_id"]].append(event)
    for call in calls:
        if call["tool"] != "terminal" or "begin" not in call["arguments"]["command"]:
            continue
        name = re.search(r"begin (\S+)", call["arguments"]["command"])[1]
        answers = [e["payload"]["approved"] for e in approvals[call["action_id"]]]
        needed_approval = "printf" in call["arguments"]["command"]
        if len(answers) > 1 or (needed_approval and ledger[f"begin {name}"] and answers != [True]):
            yield f"{name} was answered with {answers}, and began {ledger[f'begin {name}']} times"
        if (result := results.get(call["action_id"])) is None:
            if ledger[f"begin {name}"]:
                yield f"{name} ran, though the model was told that it did not"
            continue
        kept = call["action_id"] not in lost
        if result["outcome"] == "done" and patch.count(f"+{name}\n") != kept:
            yield f"the files disagree with what the model was told of {name}"
        if ledger[f"begin {name}"] > 1:
            yield f"{name} ran twice"
        is_accurate = result["output"] == f"result {name}\n" and ledger[f"end {name}"] > 0
        if result["outcome"] != "unknown" and not (result["outcome"] == "done" and is_accurate):
            yield f"the result of {name} is false: {result}"


def outcomes(events):
    """Count the observations by outcome."""
    return Counter(
        e["payload"]["outcome"] for e in events if e["kind"] == "observation" and not e["void"]
    )
