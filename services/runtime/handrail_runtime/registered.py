"""The worker's part in a call to a tool that is not built in.

A function runs in the user's process. That process takes the call from the log, reports there that
it is still working, and seals its result. No state is kept here, so any runtime can take over the
wait.
"""

from base64 import b64decode, b64encode
from contextlib import suppress

from handrail_bus import awake, sealing
from handrail_bus.session import Session
from handrail_runtime.masking import Masker
from handrail_runtime.outages import patiently
from handrail_runtime.pictures import stored
from handrail_runtime.supervisor.protocol import Report, unknown
from handrail_runtime.tools import images
from handrail_runtime.vault import Vault
from handrail_schemas import limits, naming, tools
from handrail_schemas.errors import Unavailable
from handrail_schemas.functions import Returned, sealed_under
from handrail_schemas.payloads import Handling, Observation, Outcome
from handrail_schemas.results import shorten
from handrail_schemas.state import Action, State

NOBODY = "nobody"


def server_for(state: State, tool: tools.Tool) -> str:
    """Return the attachment of a call to an MCP tool, which describes its server."""
    if not isinstance(tool, tools.McpTool):
        return ""
    for server in state.guidance.servers if state.guidance else ():
        if naming.of_server(server.name) == naming.server_of(tool.name):
            return b64encode(server.model_dump_json().encode()).decode()
    raise tools.Impossible("its server is not known")


async def await_function(session: Session, action: Action, key: bytes, vault: Vault) -> Observation:
    deadline = awake.clock().monotonic() + limits.FUNCTION_SECONDS
    while not action.result:
        held = action.handling
        if held and held.sealed:
            return await _opened(session, held, key, await vault.masker())
        if held and held.holder == NOBODY:
            return _said(action, "failed", "Not run: the program that has this tool is gone.")
        if action.interrupted:
            return _said(action, "interrupted", "It may still run." if held else "Not run.")
        if awake.clock().monotonic() > deadline:
            late = f"it has not returned in {limits.FUNCTION_SECONDS} seconds"
            return unknown(action.id, late).observation()
        if not await _hears_of(session, action):
            if held:
                break
            await session.append(
                Handling(action_id=action.id, holder=NOBODY), f"nobody:{action.id}"
            )
    return unknown(action.id, "the program that was running it is gone").observation()


async def _hears_of(session: Session, action: Action) -> bool:
    """Wait for news of the call. Silence counts only if the bus was available to carry news."""
    before = action.handling
    while True:
        with suppress(TimeoutError):
            async with awake.timeout(limits.FUNCTION_SILENCE_SECONDS):
                await session.until(lambda: action.handling is not before or action.interrupted)
            return True
        with suppress(Unavailable):
            newest = await session.log.last_seq(session.state.id)
            break
    await session.until(lambda: session.state.seq >= newest)
    return action.handling is not before


async def _opened(session: Session, held: Handling, key: bytes, masker: Masker) -> Observation:
    assert held.sealed
    sealed = await patiently(session.log.blobs.get, held.sealed)
    text = sealing.unseal(key, sealed or b"", *sealed_under(session.state.id, held))
    try:
        returned = Returned.model_validate_json(text or "")
        kept, notes = images.admitted(list(map(b64decode, returned.images)), masker)
    except ValueError:
        return unknown(held.action_id, "its result cannot be read").observation()
    report = Report(
        action_id=held.action_id,
        outcome="failed" if returned.failed else "done",
        output=shorten(masker.text(returned.output), limits.OUTPUT_CHARS),
        notes=notes,
        images=[image for image, _ in kept],
        pictures=[b64encode(data).decode() for _, data in kept],
    )
    return await stored(report, session.log.blobs)


def _said(action: Action, outcome: Outcome, output: str) -> Observation:
    return Observation(action_id=action.id, outcome=outcome, output=output)
