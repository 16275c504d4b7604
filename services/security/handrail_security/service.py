"""The security service's handler, which gives each action one signed verdict."""

import asyncio
from base64 import b64encode
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from handrail_bus.log.event_log import EventLog
from handrail_bus.worker.session import WorkerConversationSession
from handrail_bus.worker.worker import Worker, WorkerPoolAndCapacityConfig
from handrail_common.logger import logger
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import (
    Decision,
    ModelReplyToolCallRecord,
    SecurityVerdictPayload,
)
from handrail_schemas.fold.due_work import EvaluateActionRiskWork, Work
from handrail_schemas.fold.hooks import guards_files
from handrail_schemas.fold.system_actions import effective_settings, moment_of
from handrail_schemas.policy.policy_file import SecurityPolicy
from handrail_schemas.policy.verdicts import signed_bytes
from handrail_schemas.tools import call_digest
from handrail_security.decisions import (
    Decided,
    PolicyEvaluationContext,
    decide,
    decide_connection,
    decide_portal,
    paths_named,
)
from handrail_security.risk import RiskFinding
from handrail_security.second_opinions import Adviser, consult

QUICK_CHARS = 2000  # longer calls are judged in a thread, so that they do not block other work


@dataclass(frozen=True)
class SecurityServiceSigningKeyAndPolicy:
    """The signing key, the operator's policy and the sources of second opinions."""

    private_key: bytes = field(repr=False)
    policy: SecurityPolicy
    advisers: dict[str, Adviser]


def serve(
    log: EventLog,
    worker_config: WorkerPoolAndCapacityConfig,
    config: SecurityServiceSigningKeyAndPolicy,
) -> AbstractAsyncContextManager[None]:
    for warning in config.policy.warnings:
        logger.warning(warning)
    key = Ed25519PrivateKey.from_private_bytes(config.private_key)
    return Worker(
        log,
        "security",
        worker_config,
        partial(SecurityVerdictIssuingHandler, config=config, key=key),
    ).running()


async def judge(
    call: ModelReplyToolCallRecord, context: PolicyEvaluationContext, advisers: dict[str, Adviser]
) -> tuple[Decision, RiskFinding, Cost | None]:
    """Decide on a call. Denied calls and those with a standing approval get no second opinion."""

    async def decided(*opinions: RiskFinding) -> Decided:
        if len(str(call.arguments)) <= QUICK_CHARS:
            return decide(call, context, opinions)
        return await asyncio.to_thread(decide, call, context, opinions)

    decision, finding = await decided()
    if (
        not advisers
        or decision == "deny"
        or finding.rule in ("finish", "inward", "guest", "check", "mcp-tools", "allowed-before")
        or context.routine in ("clone", "PreToolUse", "PostToolUse")
    ):
        return decision, finding, None
    opinions = await consult(advisers, call, context.settings.workspace)
    costs = [cost for _, cost in opinions if cost]
    decision, finding = await decided(*(each for each, _ in opinions if each))
    return decision, finding, sum(costs, Cost()) if costs else None


class SecurityVerdictIssuingHandler:
    """Judges the actions of one conversation, and publishes their signed verdicts."""

    def __init__(
        self,
        session: WorkerConversationSession,
        config: SecurityServiceSigningKeyAndPolicy,
        key: Ed25519PrivateKey,
    ) -> None:
        self._session = session
        self._config = config
        self._key = key

    def on_event(self, event: Event) -> None:
        pass

    async def handle(self, work: Work) -> None:
        assert isinstance(work, EvaluateActionRiskWork)
        session, state, action = self._session, self._session.state, work.action
        policy = self._config.policy.tightened_by(state.repository_policy)
        moment = moment_of(action.call, state)
        standing_approvals, can_wait = tuple(state.standing_approvals), state.rules >= 2
        context = PolicyEvaluationContext(
            effective_settings(state),
            policy,
            standing_approvals,
            moment,
            state.tools.registered,
            can_wait,
        )
        if action in state.connections:
            (decision, finding), cost = decide_connection(action.call, context), None
        elif action.id in state.portals:
            (decision, finding), cost = decide_portal(action.call, context), None
        else:
            decision, finding, cost = await judge(action.call, context, self._config.advisers)
        verdict = SecurityVerdictPayload(
            action_id=action.id,
            digest=call_digest(action.call),
            decision=decision,
            risk=finding.risk,
            rule=finding.rule,
            reason=finding.reason,
            policy=policy.version,
            signature="",
            risks=list(finding.risks),
        )
        if decision != "deny" and not moment and guards_files(state):
            paths = await asyncio.to_thread(paths_named, action.call, context.settings.workspace)
            verdict = verdict.model_copy(update=paths)
        signature = self._key.sign(signed_bytes(session.tenant, session.state.id, verdict))
        signed = verdict.model_copy(update={"signature": b64encode(signature).decode()})
        await session.append(signed, f"verdict:{action.id}", action.reply_id, cost)
