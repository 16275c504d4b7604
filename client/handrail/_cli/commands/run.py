"""The `run` and `resume` commands, and the way in which commands open their backend."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from handrail._backends.backend import ConversationBackendWithSettings, open_backend
from handrail._backends.new_conversations import prepare_conversation, upload_and_create
from handrail._backends.tools.function_runner import host_functions
from handrail._cli import keyboard, logs, secret_flags
from handrail._cli.execute import fail
from handrail._cli.interactive_session import InteractiveCliSession
from handrail._cli.render.conversation_printer import ConversationPrinter, console
from handrail._cli.render.formatting import text
from handrail._launch.telemetry import export_telemetry
from handrail._settings import Settings, load
from handrail_common.disk_space import using_reserve
from handrail_core import attachments
from handrail_core.changes.recovery import recover
from handrail_core.control.resume import (
    accept_lost_events,
    conversation_to_resume,
    resume_if_unfinished,
    resume_with_subagents,
)
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import SecretUpdatePayload, UserMessagePayload
from handrail_schemas.fold.state import ConversationState


@asynccontextmanager
async def cli_backend(settings: Settings) -> AsyncIterator[ConversationBackendWithSettings]:
    """Open the backend for a command, with logging and telemetry set up."""
    logs.to_file(settings.home)
    for report in await recover(settings.home):
        console(stderr=True).print(text(report, "yellow"))
    with export_telemetry("handrail"):
        async with open_backend(settings) as backend:
            yield backend


@asynccontextmanager
async def cli_backend_with_reserve(
    settings: Settings,
) -> AsyncIterator[ConversationBackendWithSettings]:
    """Like `cli_backend`, for the commands that a user needs to free space on a full disk."""
    with using_reserve(settings.home):
        async with cli_backend(settings) as backend:
            yield backend


async def run(
    task: str | None,
    workspace: str,
    json: bool,
    upload: bool | None,
    secret: list[str] | None,
    lookup: list[str] | None,
    attach: list[str] | None,
    repo: str | None,
    branch: str | None,
    **flags: Any,
) -> int:
    values, lookups = secret_flags.from_environment(secret), secret_flags.lookups(lookup)
    return await run_with(
        load(**flags), task, workspace, json, upload, values, lookups, attach or (), repo, branch
    )


async def run_with(
    settings: Settings,
    task: str | None,
    workspace: str,
    json: bool,
    upload: bool | None = None,
    values: Mapping[str, str] | None = None,
    lookups: Sequence[SecretUpdatePayload] = (),
    attach: Sequence[str] = (),
    repo: str | None = None,
    branch: str | None = None,
) -> int:
    pictures = attachments.read(attach)
    created = prepare_conversation(
        settings, workspace, not keyboard.has_terminal(), upload, repo, branch
    )
    chat = keyboard.TerminalInputReader() if task is None else None
    message = await chat.next() if chat else await keyboard.message_from(task or "")
    if message is None:
        if keyboard.has_terminal():
            return 0
        raise InvalidInputError(
            'There is no task. Give one: handrail run "Make the failing test pass."'
        )
    async with cli_backend(settings) as backend, AsyncExitStack() as exits:
        state = ConversationState(
            await upload_and_create(backend, created, upload, values or {}, _remark)
        )
        await exits.enter_async_context(host_functions(backend, state.id))
        for each in lookups:
            await backend.conversations.submit(state.id, each)
        images = await attachments.store(backend.conversations.blobs, pictures)
        with ConversationPrinter(state, json) as view:
            session = InteractiveCliSession(backend, state, view)
            while message:
                view.typed = message if chat and keyboard.has_terminal() else None
                await backend.conversations.post(
                    state.id, UserMessagePayload(text=message, images=images)
                )
                images = []
                if state.delegating:  # Ctrl-C at a sub-agent's approval has paused it
                    await resume_with_subagents(backend, state.id, {})
                await session.follow()
                if chat is None or (state.status != "finished" and not keyboard.has_terminal()):
                    break
                if state.failure:
                    fail(state.failure.message)
                message = await chat.next()
            return session.print_outcome()


def _remark(words: str) -> None:
    console(stderr=True).print(text(words, "dim"))


async def resume(id: str, json: bool, accept_loss: bool, **flags: Any) -> int:
    async with cli_backend(load(**flags)) as backend:
        state = await backend.conversations.load(await backend.conversations.resolve(id))
        if accept_loss:
            state = await accept_lost_events(backend.conversations, state)
        return await resume_in_foreground(backend, state, json, flags)


async def resume_in_foreground(
    backend: ConversationBackendWithSettings,
    state: ConversationState,
    json: bool,
    flags: dict[str, Any],
) -> int:
    """Resume in the foreground, showing what comes after `state`."""
    state = await conversation_to_resume(backend, state)
    with ConversationPrinter(state, json) as view:
        view.header()
        view.catch_up()
        await resume_if_unfinished(backend, state.id, flags)
        session = InteractiveCliSession(backend, state, view)
        async with host_functions(backend, state.id):
            await session.follow()
        return session.print_outcome()
