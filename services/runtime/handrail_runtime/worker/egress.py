"""Gets a decision on each host that one action's sandbox asks for.

The security service makes the decision, in `handrail_security.decisions.decide_connection`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.tasks import stop
from handrail_runtime.protocol import EgressDecision, HostAndPort
from handrail_runtime.worker.verdict_check import verify_verdict
from handrail_schemas.events.payloads import EgressRequestPayload
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.policy.patterns import names_host
from handrail_schemas.policy.verdicts import HOST_NOT_ALLOWED


class EgressAuthorizer:
    """Puts each host that a sandbox asks for on the log, and sends the decision to the proxy."""

    def __init__(
        self,
        session: WorkerConversationSession,
        verdict_key: bytes,
        private_hosts: Sequence[str],
        answer: Callable[[EgressDecision], Awaitable[None]],
    ) -> None:
        """Only a host that one of `private_hosts` names may have a private address."""
        self.notes: list[str] = []
        self._session, self._verdict_key = session, verdict_key
        self._private_hosts, self._answer = private_hosts, answer
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        """The action's result waits for the answers, so that a question never outlives it."""
        try:
            if error is None and self._tasks:
                await asyncio.gather(*self._tasks)
        finally:
            await stop(*self._tasks)

    def ask(self, target: HostAndPort) -> None:
        self._tasks.append(asyncio.create_task(self._settle(target)))

    async def _settle(self, target: HostAndPort) -> None:
        session, (host, port) = self._session, target
        if not self._find(target):
            wanted = EgressRequestPayload(action_id=new_id(), host=host, port=port)
            await session.append(wanted, f"connection:{wanted.action_id}")
        refusal: str | None = "the action has ended, or has asked for too many hosts"
        if found := self._find(target):
            await session.until(lambda: found.allowed or found.cause)
            if found.cause:
                refusal = found.cause.explanation.rstrip(".")
            else:
                refusal = verify_verdict(found, session.tenant, session.state.id, self._verdict_key)
        if refusal:
            self.notes.append(f"No connection to {host}, port {port}: {refusal}.")
        elif found and found.approved:
            self.notes.append(
                f"The user allowed {host}. If the command gave up waiting, try again."
            )
        private = any(names_host(pattern, host, port) for pattern in self._private_hosts)
        unlisted = found is not None and found.cause == ActionDeniedOrCancelledReason(
            "denied", HOST_NOT_ALLOWED
        )
        await self._answer(
            EgressDecision(target=target, refusal=refusal or "", private=private, unlisted=unlisted)
        )

    def _find(self, target: HostAndPort) -> ToolCallState | None:
        arguments = {"host": target[0], "port": target[1]}
        return next(
            (c for c in self._session.state.connections if c.call.arguments == arguments), None
        )
