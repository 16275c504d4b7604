"""The `send`, `approve`, `reject`, `set`, `pause` and `interrupt` commands.

Each of them publishes a user's event to a conversation.
"""

from collections.abc import Callable, Sequence
from typing import Any

from handrail._backends.identity import whoami
from handrail._cli import keyboard, secret_flags
from handrail._cli.commands.run import cli_backend, resume_in_foreground
from handrail._cli.execute import command_line
from handrail._settings import load
from handrail_core import attachments
from handrail_core.control import settings_changes
from handrail_core.control.orphans import follow_up_event
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import (
    ApprovalDecisionPayload,
    EventPayload,
    InterruptPayload,
    MessageImageBlobReference,
    PausePayload,
    UserMessagePayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import read_object, well_formed


async def send(id: str, text: str, attach: list[str] | None, json: bool) -> int:
    pictures = attachments.read(attach or ())
    images = [image for image, _ in pictures]
    message = UserMessagePayload(text=await keyboard.message_from(text), images=images)
    return await _publish(id, lambda _: message, "Sent.", json, pictures)


async def answer(
    id: str,
    action: str | None,
    approved: bool,
    reason: str,
    json: bool,
    always: bool = False,
    command: str | None = None,
    arguments: str | None = None,
) -> int:
    try:
        edits = read_object(arguments or "{}") | ({} if command is None else {"command": command})
    except ValueError as error:
        raise InvalidInputError(f"--arguments must be one JSON object: {error}.") from None

    def approval(state: ConversationState) -> ApprovalDecisionPayload:
        waiting = {each.id: each.call.arguments for each in state.pending}
        chosen = [each for each in waiting if each.startswith(action or "")]
        if not waiting:
            raise InvalidInputError(f"Nothing in {state.id} is waiting for approval.")
        if len(chosen) != 1:
            raise InvalidInputError(f"Name one of the actions that wait: {', '.join(waiting)}.")
        given = waiting[chosen[0]]
        return ApprovalDecisionPayload(
            arguments=given | edits if edits and isinstance(given, dict) else None,
            by=whoami(),
            action_id=chosen[0],
            approved=approved,
            reason=well_formed(reason),
            scope="conversation" if always else "once",
        )

    return await _publish(id, approval, "Approved." if approved else "Rejected.", json)


async def change(
    id: str,
    secret: list[str] | None,
    lookup: list[str] | None,
    forget: list[str] | None,
    **flags: Any,
) -> int:
    values, settings = secret_flags.from_environment(secret), load(**flags)
    others = secret_flags.lookups(lookup) + secret_flags.withdrawals(forget)
    if not (values or others or any(value not in (None, [], ()) for value in flags.values())):
        raise InvalidInputError("Name something to set. See `handrail set --help`.")
    async with cli_backend(settings) as backend:
        conversations = backend.conversations
        state = await conversations.load(await conversations.resolve(id))
        if unknown := set(forget or ()) - state.secrets.by_name.keys():
            raise InvalidInputError(f"{state.id} has no secret {min(unknown)}.")
        if (changes := settings_changes.change_from_flags(state, settings, flags)).model_fields_set:
            await conversations.submit(state.id, changes)
        for name, value in values.items():
            await conversations.set_secret(state.id, name, value)
        for each in others:
            await conversations.submit(state.id, each)
    print("Set.")
    return 0


async def pause(id: str) -> int:
    return await _publish(id, lambda _: PausePayload(), "Paused.")


async def interrupt(id: str) -> int:
    return await _publish(id, lambda _: InterruptPayload(), "Interrupted.")


async def _publish(
    id: str,
    make: Callable[[ConversationState], EventPayload],
    done: str,
    json: bool = False,
    pictures: Sequence[tuple[MessageImageBlobReference, bytes]] = (),
) -> int:
    """Publish an event. If it wakes a conversation whose process has ended, run that here."""
    async with cli_backend(load()) as backend:
        conversations = backend.conversations
        before = await conversations.load(await conversations.resolve(id))
        await attachments.store(conversations.blobs, pictures)
        event = await conversations.submit(before.id, make(before))
        pending_resume = await follow_up_event(backend, before.id)
        if pending_resume == "now":
            return await resume_in_foreground(backend, before, json, {})
        if pending_resume == "later":
            done += f" To carry on: {command_line('resume', before.id)}"
        print(event.model_dump_json() if json else done)
        return 0
