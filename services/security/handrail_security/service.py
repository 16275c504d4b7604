"""The security service's handler: give each action one signed verdict."""

import asyncio
from base64 import b64encode
from contextlib import AbstractAsyncContextManager
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from handrail_bus.log import Log
from handrail_bus.session import Session
from handrail_bus.worker import Duty, Worker
from handrail_schemas.due import Judge, Work
from handrail_schemas.events import Event
from handrail_schemas.payloads import Verdict
from handrail_schemas.tools import call_digest
from handrail_schemas.verdicts import signed_bytes
from handrail_security.policy import decide

QUICK_CHARS = 2000  # longer calls are judged in a thread, so that they hold up nobody else


def serve(log: Log, duty: Duty, private_key: bytes) -> AbstractAsyncContextManager[None]:
    key = Ed25519PrivateKey.from_private_bytes(private_key)
    return Worker(log, "security", duty, partial(SecurityHandler, key=key)).running()


class SecurityHandler:
    def __init__(self, session: Session, key: Ed25519PrivateKey) -> None:
        self._session = session
        self._key = key

    def see(self, event: Event) -> None:
        pass

    async def handle(self, work: Work) -> None:
        assert isinstance(work, Judge)
        session, action = self._session, work.action
        if len(str(action.call.arguments)) <= QUICK_CHARS:
            decision, finding = decide(action.call, session.settings)
        else:
            decision, finding = await asyncio.to_thread(decide, action.call, session.settings)
        verdict = Verdict(
            action_id=action.id,
            digest=call_digest(action.call),
            decision=decision,
            risk=finding.risk,
            rule=finding.rule,
            reason=finding.reason,
            signature="",
        )
        signature = self._key.sign(signed_bytes(session.tenant, session.state.id, verdict))
        signed = verdict.model_copy(update={"signature": b64encode(signature).decode()})
        await session.append(signed, f"verdict:{action.id}", action.reply_id)
