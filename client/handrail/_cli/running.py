"""The `run` and `resume` commands, and the way in which commands open their backend."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from handrail._cli import keyboard, logs, secrets
from handrail._cli.attending import Attendant
from handrail._cli.execute import fail
from handrail._cli.view import View, console
from handrail._cli.wording import text
from handrail._settings import Settings, load
from handrail._stack import attachments, family
from handrail._stack.disk_space import using_reserve
from handrail._stack.exporting import exporting
from handrail._stack.hosting import hosting
from handrail._stack.recovery import recover
from handrail._stack.station import AnyStation, begin, open_station, prepare
from handrail_schemas.errors import Invalid, Refused
from handrail_schemas.payloads import Resume, Secret, UserMessage
from handrail_schemas.state import State


@asynccontextmanager
async def at_station(settings: Settings) -> AsyncIterator[AnyStation]:
    """Open the backend for a command, with logging and telemetry set up."""
    logs.to_file(settings.home)
    for report in await recover(settings.home):
        console(stderr=True).print(text(report, "yellow"))
    with exporting("handrail"):
        async with open_station(settings) as station:
            yield station


@asynccontextmanager
async def even_if_full(settings: Settings) -> AsyncIterator[AnyStation]:
    """Like `cli_backend`, for the commands that a user needs to free space on a full disk."""
    with using_reserve(settings.home):
        async with at_station(settings) as station:
            yield station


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
    values, lookups = secrets.from_environment(secret), secrets.lookups(lookup)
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
    lookups: Sequence[Secret] = (),
    attach: Sequence[str] = (),
    repo: str | None = None,
    branch: str | None = None,
) -> int:
    pictures = attachments.read(attach)
    created = prepare(settings, workspace, not keyboard.has_terminal(), upload, repo, branch)
    chat = keyboard.Chat() if task is None else None
    message = await chat.next() if chat else await keyboard.message_from(task or "")
    if message is None:
        if keyboard.has_terminal():
            return 0
        raise Invalid('There is no task. Give one: handrail run "Make the failing test pass."')
    async with at_station(settings) as station, AsyncExitStack() as exits:
        state = State(await begin(station, created, upload, values or {}, _remark))
        await exits.enter_async_context(hosting(station, state.id))
        for each in lookups:
            await station.conversations.submit(state.id, each)
        images = await attachments.store(station.conversations.blobs, pictures)
        with View(state, json) as view:
            attendant = Attendant(station, state, view)
            while message:
                view.typed = message if chat and keyboard.has_terminal() else None
                await station.conversations.post(state.id, UserMessage(text=message, images=images))
                images = []
                if state.delegating:  # Ctrl-C at a sub-agent's approval has paused it
                    await station.resume(state.id, {})
                await attendant.attend()
                if chat is None or (state.status != "finished" and not keyboard.has_terminal()):
                    break
                if state.failure:
                    fail(state.failure.message)
                message = await chat.next()
            return attendant.conclude()


def _remark(words: str) -> None:
    console(stderr=True).print(text(words, "dim"))


async def resume(id: str, json: bool, accept_loss: bool, **flags: Any) -> int:
    async with at_station(load(**flags)) as station:
        state = await station.conversations.load(await station.conversations.resolve(id))
        if accept_loss and state.loss:
            await station.conversations.submit(state.id, Resume(accept_loss=True, hold=True))
            state = await station.conversations.load(state.id)
        return await carry_on(station, state, json, flags)


async def carry_on(station: AnyStation, state: State, json: bool, flags: dict[str, Any]) -> int:
    """Resume in the foreground, showing what comes after `state`."""
    state = await family.stopped_root(station, state) or state
    if state.loss:
        raise Refused(f"{state.loss}.")
    with View(state, json) as view:
        view.header()
        view.catch_up()
        if (await station.conversations.load(state.id)).status not in ("finished", "idle"):
            await family.resume(station, state.id, flags)
        attendant = Attendant(station, state, view)
        async with hosting(station, state.id):
            await attendant.attend()
        return attendant.conclude()
