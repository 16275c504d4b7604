"""The worker's part in a call to a tool that is not built in.

A function runs in the user's process. That process takes the call from the log, reports there that
it is still working, and seals its result. No state is kept here, so any runtime can take over the
wait.
"""

from base64 import b64decode, b64encode
from contextlib import suppress

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common import awake_clock
from handrail_common.retry import retry_while_unavailable
from handrail_core import sealing
from handrail_runtime.protocol import ObservationWithInlineImages, unknown_outcome
from handrail_runtime.shared import images
from handrail_runtime.worker.result_images import store_images
from handrail_runtime.worker.secret_resolver import ConversationSecretResolver
from handrail_schemas import limits, tools
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.payloads import (
    ObservationPayload,
    Outcome,
    UserFunctionCallClaimPayload,
)
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.rpc.function_results import UserFunctionResult, encryption_label
from handrail_schemas.tools import tool_names
from handrail_schemas.tools.results import shorten
from handrail_workspace.masking.masker import SecretMasker

NOBODY = "nobody"


def server_for(state: ConversationState, tool: tools.Tool) -> str:
    """Return the attachment of a call to an MCP tool, which describes its server."""
    if not isinstance(tool, tools.McpTool):
        return ""
    for server in state.guidance.servers if state.guidance else ():
        if tool_names.of_server(server.name) == tool_names.server_of(tool.name):
            return b64encode(server.model_dump_json().encode()).decode()
    raise tools.UnrunnableToolCallError("its server is not known")


async def await_function(
    session: WorkerConversationSession,
    action: ToolCallState,
    key: bytes,
    vault: ConversationSecretResolver,
) -> ObservationPayload:
    deadline = awake_clock.clock().monotonic() + limits.FUNCTION_SECONDS
    while not action.result:
        held = action.handling
        if held and held.sealed:
            return await _unseal_result(session, held, key, await vault.masker())
        if held and held.holder == NOBODY:
            return _observation(
                action, "failed", "Not run: the program that has this tool is gone."
            )
        if action.interrupted:
            return _observation(action, "interrupted", "It may still run." if held else "Not run.")
        if awake_clock.clock().monotonic() > deadline:
            late = f"it has not returned in {limits.FUNCTION_SECONDS} seconds"
            return unknown_outcome(action.id, late).observation()
        if not await _wait_for_news(session, action):
            if held:
                break
            await session.append(
                UserFunctionCallClaimPayload(action_id=action.id, holder=NOBODY),
                f"nobody:{action.id}",
            )
    return unknown_outcome(action.id, "the program that was running it is gone").observation()


async def _wait_for_news(session: WorkerConversationSession, action: ToolCallState) -> bool:
    """Wait for news of the call. Silence counts only if the bus was available to carry news."""
    before = action.handling
    while True:
        with suppress(TimeoutError):
            async with awake_clock.timeout(limits.FUNCTION_SILENCE_SECONDS):
                await session.until(lambda: action.handling is not before or action.interrupted)
            return True
        with suppress(ServiceUnavailableError):
            newest = await session.log.last_seq(session.state.id)
            break
    await session.until(lambda: session.state.seq >= newest)
    return action.handling is not before


async def _unseal_result(
    session: WorkerConversationSession,
    held: UserFunctionCallClaimPayload,
    key: bytes,
    masker: SecretMasker,
) -> ObservationPayload:
    assert held.sealed
    sealed = await retry_while_unavailable(session.log.blobs.get, held.sealed)
    text = sealing.unseal(key, sealed or b"", *encryption_label(session.state.id, held))
    try:
        returned = UserFunctionResult.model_validate_json(text or "")
        kept, notes = images.showable_images(list(map(b64decode, returned.images)), masker)
    except ValueError:
        return unknown_outcome(held.action_id, "its result cannot be read").observation()
    report = ObservationWithInlineImages(
        action_id=held.action_id,
        outcome="failed" if returned.failed else "done",
        output=shorten(masker.text(returned.output), limits.OUTPUT_CHARS),
        notes=notes,
        images=[image for image, _ in kept],
        pictures=[b64encode(data).decode() for _, data in kept],
    )
    return await store_images(report, session.log.blobs)


def _observation(action: ToolCallState, outcome: Outcome, output: str) -> ObservationPayload:
    return ObservationPayload(action_id=action.id, outcome=outcome, output=output)
