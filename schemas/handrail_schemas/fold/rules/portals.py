"""The rules for a portal, which is requested, judged, perhaps approved, and then opened.

The agent keeps working meanwhile.
"""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import ToolCallState
from handrail_schemas.limits import WAITING_PORTALS


@rule_for(p.SandboxPortalRequestPayload)
def on_portal(
    state: ConversationState, portal: p.SandboxPortalRequestPayload, event: Event
) -> str | None:
    if state.repository_policy is None:
        return "the conversation has not begun its work"
    if len(state.portals) >= WAITING_PORTALS:
        return "too many portals are waiting"
    if event.event_id in state.seen.action_ids:
        return "it repeats an action id"
    arguments = portal.model_dump(exclude={"by"}, exclude_none=True)
    call = p.ModelReplyToolCallRecord(action_id=event.event_id, tool=p.PORTAL, arguments=arguments)
    state.seen.action_ids.add(call.action_id)
    state.portals[call.action_id] = ToolCallState(call, event.event_id, by=portal.by)
    return None


def on_verdict(state: ConversationState, verdict: p.SecurityVerdictPayload) -> str | None:
    if (portal := state.portals[verdict.action_id]).verdict:
        return "the action has a verdict already"
    portal.verdict = verdict
    waits = verdict.decision == "ask" and state.rules >= 2
    if not (portal.allowed or waits):
        del state.portals[portal.id]
    return None


def on_approval(state: ConversationState, approval: p.ApprovalDecisionPayload) -> str | None:
    if not (portal := state.portals[approval.action_id]).waiting:
        return "the action is not waiting for approval"
    if approval.approved and approval.arguments is not None:
        return "only a tool call can be edited"
    portal.approved, portal.answer = approval.approved, approval
    if not approval.approved:
        del state.portals[portal.id]
    elif approval.scope == "conversation":
        state.standing_approvals.append(portal.call)
    return None


@rule_for(p.SandboxPortalOpenedPayload)
def on_opened(
    state: ConversationState, opened: p.SandboxPortalOpenedPayload, _: Event
) -> str | None:
    if (portal := state.portals.get(opened.portal_id)) is None or not portal.allowed:
        return "no such portal is to be opened"
    del state.portals[portal.id]
    return None
