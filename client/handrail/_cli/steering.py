"""`send`, `approve`, `reject`, `pause` and `interrupt`: each publishes one event."""

from collections.abc import Callable

from handrail._cli import keyboard
from handrail._cli.execute import command_line
from handrail._cli.running import at_station, carry_on
from handrail._settings import load
from handrail._stack.station import Station
from handrail_schemas.errors import Invalid
from handrail_schemas.payloads import Approval, Interrupt, Pause, Payload, UserMessage
from handrail_schemas.state import State
from handrail_schemas.values import well_formed


async def send(id: str, text: str, json: bool) -> int:
    message = UserMessage(text=await keyboard.message_from(text))
    return await _publish(id, lambda _: message, "Sent.", json)


async def answer(id: str, action: str | None, approved: bool, reason: str, json: bool) -> int:
    def approval(state: State) -> Approval:
        waiting = [each.id for each in state.actions if each.waiting]
        chosen = [each for each in waiting if each.startswith(action or "")]
        if not waiting:
            raise Invalid(f"Nothing in {state.id} is waiting for approval.")
        if len(chosen) != 1:
            raise Invalid(f"Name one of the actions that wait: {', '.join(waiting)}.")
        return Approval(action_id=chosen[0], approved=approved, reason=well_formed(reason))

    return await _publish(id, approval, "Approved." if approved else "Rejected.", json)


async def pause(id: str) -> int:
    return await _publish(id, lambda _: Pause(), "Paused.")


async def interrupt(id: str) -> int:
    return await _publish(id, lambda _: Interrupt(), "Interrupted.")


async def _publish(id: str, make: Callable[[State], Payload], done: str, json: bool = False) -> int:
    """If that sets going a conversation whose own run has ended, this one takes it on."""
    async with at_station(load()) as station:
        conversations = station.conversations
        before = await conversations.load(await conversations.resolve(id))
        event = await conversations.submit(before.id, make(before))
        after = await conversations.load(before.id)
        if after.phase == "running" and await station.is_orphan(after):
            return await carry_on(station, before, json, {})
        if after.phase == "interrupted" and not after.at_rest and await station.is_orphan(after):
            assert isinstance(station, Station)
            await station.interrupt_orphan(after)
        if after.status == "paused" or (
            after.phase == "running" and not await station.is_served(after)
        ):
            done += f" To carry on: {command_line('resume', after.id)}"
        print(event.model_dump_json() if json else done)
        return 0
