"""The `rewind` command."""

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._cli import keyboard
from handrail._cli.commands.replay_and_fork import next_command
from handrail._cli.commands.run import cli_backend
from handrail._cli.execute import FAILED, command_line
from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail._settings import load
from handrail_core.history import rewinds
from handrail_schemas.errors import InvalidInputError, StateConflictError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import RewindRequestPayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview, TruncatedPathList

_ANSWERS = {"k": "keep", "keep": "keep", "r": "revert", "revert": "revert"}


async def rewind(
    id: str,
    at: str,
    keep_files: bool,
    preview: bool,
    unattributed: str | None,
    keep: list[str] | None,
    json: bool,
) -> int:
    if keep_files and (unattributed or keep):
        raise InvalidInputError(
            "--keep-files changes no file, so leave out --unattributed and --keep."
        )
    async with cli_backend(load()) as backend:
        state = await backend.conversations.load(await backend.conversations.resolve(id))
        choices = {"files": not keep_files, "unattributed": unattributed, "keep": keep or []}
        request = await rewinds.request(backend.conversations, state.id, at, **choices)
        with ConversationPrinter(state, json) as view:
            if preview:
                found = await backend.preview_rewind(state, request)
                if json:
                    print(found.model_dump_json())
                else:
                    _show(view, found, request)
                return FAILED if found.clashes.count else 0

            def on_item(item: object) -> None:
                if isinstance(item, Event) and item.kind in ("rewind", "rewound"):
                    view.show(item)

            request = await _confirmed_request(backend, state, request, view)
            done = await rewinds.rewind(backend, state, request, on_item)
            same_flags = ["--keep-files"] if keep_files else []
            undo = command_line("rewind", state.id, "--at", done.payload["rewind"], *same_flags)
            view.print_line(f"To undo this: {undo}\nTo carry on: {next_command(state)}", "dim")
    return 0


async def _confirmed_request(
    backend: ConversationBackendWithSettings,
    state: ConversationState,
    request: RewindRequestPayload,
    view: ConversationPrinter,
) -> RewindRequestPayload:
    """Return the request with the user's choice, or raise StateConflictError if it cannot run."""
    try:
        await rewinds.check(state, request, backend.preview_rewind)
    except StateConflictError:
        found = await backend.preview_rewind(state, request)
        _show(view, found, request)
        if found.clashes.count or not keyboard.has_terminal():
            raise
        choice = {"unattributed": await _ask(view), "reviewed": found.digest}
        request = request.model_copy(update=choice)
        await rewinds.check(state, request, backend.preview_rewind)
    return request


async def _ask(view: ConversationPrinter) -> str:
    while True:
        keyboard.forget_typed_ahead()
        view.prompt("Those whose author is not known: k (keep), r (revert), or q (quit)? ")
        answer = await keyboard.read_answer()
        view.end_prompt()
        if answer is None or answer.lower() in ("q", "quit"):
            raise StateConflictError("Nothing was rewound.")
        if answer.lower() in _ANSWERS:
            return _ANSWERS[answer.lower()]


def _show(
    view: ConversationPrinter, found: RewindFileChangesPreview, request: RewindRequestPayload
) -> None:
    if not found.restored.count:
        view.print_line("No file would be put back.")
    doubt = {None: "you choose", "keep": "would be kept", "revert": "would be put back"}
    sections: list[tuple[str, TruncatedPathList, str]] = [
        ("Would be put back", found.restored, ""),
        ("Changes by others, which would be kept", found.kept, ""),
        ("Not protected by checkpoints, so left as they are", found.unprotected, "dim"),
        (f"The author is not known ({doubt[request.unattributed]})", found.unattributed, "yellow"),
        ("Cannot be put back without losing later work", found.clashes, "red"),
    ]
    for title, listed, style in sections:
        if listed.count:
            view.print_line(f"{title}:", style)
            for path in listed.paths:
                view.print_line(f"  {path}", style)
            if more := listed.count - len(listed.paths):
                view.print_line(f"  and {more:,} more", style)
