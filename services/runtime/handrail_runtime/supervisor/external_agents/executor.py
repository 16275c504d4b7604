"""Lets an external agent run until the next thing that belongs on the log.

That is a permission request, the end of the call that was last allowed, or the end of the agent's
turn. The agent waits at each request, so the log has things in the order in which they happened.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from handrail_common.tasks import first_completed
from handrail_runtime.external_agent import ExternalAgentConfigAndKeyAttachment
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ExecutorResult, SandboxDiedError, ToolContext
from handrail_runtime.supervisor.external_agents.calls import Json, as_call, output_of
from handrail_runtime.supervisor.network.model_route import ModelProxyRoute
from handrail_schemas import limits, tools
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import ExternalAgentProgress, ModelReplyToolCallRecord
from handrail_schemas.formats.json_values import map_leaves
from handrail_schemas.tools.headlines import headline
from handrail_schemas.tools.results import shorten

if TYPE_CHECKING:
    from handrail_runtime.supervisor.external_agents.acp_connection import AcpAgentConnection

CANCEL_SECONDS = 5
_ENDS = ("completed", "failed")


class ExternalAgentExecutor:
    """Executes a sandbox's actions for an external agent, and starts the agent when needed."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._peer: AcpAgentConnection | None = None
        context.exits.push_async_callback(self._close)

    async def __call__(self, tool: tools.AdvanceExternalAgentAction) -> ExecutorResult:
        from handrail_runtime.supervisor.external_agents.acp_connection import (
            AcpAgentConnection,  # the ACP package is slow to import
        )

        context, agent_request = (
            self._context,
            ExternalAgentConfigAndKeyAttachment.model_validate_json(self._context.attachment),
        )
        agent, result = agent_request.agent, ExecutorResult("done")
        context.proxy.model = ModelProxyRoute(
            agent.base_url, agent.api_key_header, agent_request.key
        )
        if tool.fresh or (
            tool.prompt and self._peer and not await self._peer.cancel(CANCEL_SECONDS)
        ):
            await self._close()
        if tool.fresh:
            self._peer = await AcpAgentConnection.start(context, agent)
            result.notes.append(f"Started {self._peer.name}.")
        if (peer := self._peer) is None or not (tool.prompt or peer.turn):
            return _lost(agent_request)
        allowed: Json = {}
        if tool.prompt:
            peer.prompt(tool.prompt)
        elif agent_request.allow or tool.refuse:
            oldest_id = peer.requests[0].id if peer.requests else None
            if agent_request.allow and agent_request.allow != oldest_id:
                return ExecutorResult(
                    "failed", "It no longer asks for that.", turn=ExternalAgentProgress()
                )
            if peer.requests:
                (request := peer.requests.pop(0)).answer.set_result(bool(agent_request.allow))
                if agent_request.allow:
                    allowed = peer.calls.setdefault(request.call["toolCallId"], request.call)
                    allowed["allowed"] = True
        has_news = False
        with suppress(TimeoutError):
            async with asyncio.timeout(agent_request.seconds) as budget:
                has_news = await self._wait(peer, allowed)
        if not has_news:
            if not await peer.cancel(CANCEL_SECONDS):
                await self._close()
            if budget.expired():
                turn = ExternalAgentProgress(ended="the time budget was spent")
                return ExecutorResult("timeout", notes=["The time budget was spent."], turn=turn)
            if not context.interrupted.is_set():
                raise ToolExecutionError(
                    f"It said nothing for {limits.GUEST_SILENCE_SECONDS:,} seconds."
                )
            return ExecutorResult("interrupted", notes=["Interrupted by the user."])
        return await self._report(peer, allowed, result)

    async def _wait(self, peer: "AcpAgentConnection", allowed: Json) -> bool:
        assert peer.turn
        interrupted = self._context.interrupted
        with suppress(TimeoutError):
            while not interrupted.is_set():
                peer.news.clear()
                if peer.turn.done() or peer.requests or allowed.get("status") in _ENDS:
                    return True
                async with asyncio.timeout(limits.GUEST_SILENCE_SECONDS):
                    await first_completed(peer.news.wait(), interrupted.wait())
        return False

    async def _report(
        self, peer: "AcpAgentConnection", allowed: Json, result: ExecutorResult
    ) -> ExecutorResult:
        assert peer.turn
        mask = self._context.masker.text
        over = peer.turn.done()
        taken = [
            peer.calls.pop(id)
            for id, call in list(peer.calls.items())
            if call.get("status") in _ENDS or (over and not call.get("asked"))
        ]
        others = [
            _describe_call(heading, each, mask) for each in taken if (heading := _heading(each))
        ]
        output = mask("\n\n".join(filter(None, [output_of(allowed), *others])))
        result.output = shorten(output, limits.OUTPUT_CHARS)
        if allowed and allowed.get("status") != "completed":
            allowed["running"] = allowed.get("status") != "failed"
            result.outcome = "running" if allowed["running"] else "failed"
        fields: Json = {"text": mask(peer.text)}
        peer.text = ""
        if peer.turn.done():
            fields |= await self._ending(peer)
        elif peer.requests:
            fields["wants"] = _masked_call(peer.requests[0].call, mask, peer.requests[0].id)
        result.turn = ExternalAgentProgress(**fields)
        return result

    async def _ending(self, peer: "AcpAgentConnection") -> Json:
        assert peer.turn
        turn, peer.turn = peer.turn, None
        if self._context.shell.ended:
            raise SandboxDiedError
        if error := turn.exception():
            if isinstance(error, ConnectionError):
                await self._close()
            return {"ended": self._context.masker.text(peer.explain(error)).rstrip(".")}
        ending: Json = {"ended": turn.result().stop_reason}
        if used := turn.result().usage:
            with suppress(ValueError):
                ending["cost"] = Cost(
                    input_tokens=used.input_tokens, output_tokens=used.output_tokens
                )
        return ending

    async def _close(self) -> None:
        peer, self._peer = self._peer, None
        if peer:
            await peer.close()


def _lost(agent_request: ExternalAgentConfigAndKeyAttachment) -> ExecutorResult:
    notes = ["The outside agent had ended, and is started anew."]
    return ExecutorResult(
        "failed" if agent_request.allow else "done",
        notes=notes,
        turn=ExternalAgentProgress(ended="lost"),
    )


def _heading(call: Json) -> str:
    """Return the heading to report a call under, or "" if its action on the log says it all."""
    if not call.get("asked"):
        return "Without asking" if call.get("status") in _ENDS else "Begun without asking"
    if call.get("allowed"):
        return "Ended meanwhile" if call.get("running") else ""
    return "Reported done, though not allowed" if call["status"] == "completed" else ""


def _describe_call(heading: str, call: Json, mask: Callable[[str], str]) -> str:
    """Describe a call. It is masked before it is cut, as half a secret would not be found."""
    return f"{heading}: {headline(_masked_call(call, mask))}\n{output_of(call)}".strip()


def _masked_call(
    fields: Json, mask: Callable[[str], str], request_id: str = ""
) -> ModelReplyToolCallRecord:
    call = as_call(fields, request_id)
    arguments = map_leaves(call.arguments, lambda leaf: mask(str(leaf)))
    return call.model_copy(update={"arguments": arguments})
