"""The `diff` command."""

import os
import sys
from pathlib import Path

from handrail._cli.commands.run import cli_backend
from handrail._cli.render import formatting
from handrail._cli.render.conversation_printer import console
from handrail._settings import load
from handrail_core.changes import diffs
from handrail_core.changes.apply import apply_changes
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.fold.summary import summarize
from handrail_schemas.formats.json_values import well_formed


async def diff(
    id: str,
    stat: bool,
    apply: bool,
    workspace: str | None,
    since: str | None,
    to: str | None,
    delete_moved: bool = False,
) -> int:
    if delete_moved and not apply:
        raise InvalidInputError("--delete-moved needs --apply.")
    if stat and apply:
        raise InvalidInputError("--stat only looks, and --apply changes files. Choose one.")
    if apply and (since or to):
        raise InvalidInputError("--apply takes all the changes. To go back, use `handrail rewind`.")
    settings = load()
    async with cli_backend(settings) as backend:
        conversations = backend.conversations
        id = await conversations.resolve(id)
        if apply:
            folder = _target(workspace, summarize(await conversations.load(id)).workspace)
            changes = await apply_changes(settings, conversations, id, folder, delete_moved)
        else:
            changes = await diffs.own_diff(settings, conversations, id, since, to, stat)
    if sys.stdout.isatty():
        out = console()
        for line in changes.text.decode(errors="replace").split("\n")[:-1]:
            out.print(formatting.diff_line(line.removesuffix("\r")))
    else:
        sys.stdout.buffer.write(changes.text)
    if apply:
        message = "Applied to" if changes.text else "There is nothing new for"
        console(stderr=True).print(formatting.text(f"{message} {folder}."))
    for caveat in changes.caveats:
        console(stderr=True).print(formatting.text(well_formed(caveat), "yellow"))
    return 0


def _target(named: str | None, workspace: str) -> Path:
    """Choose the folder that `--apply` changes.

    Anybody on the bus may have written the conversation's path, so that path is used only if the
    user is working in it.
    """
    if named:
        return Path(os.path.expanduser(named))
    here, own_workspace = Path.cwd(), Path(workspace)
    if own_workspace.is_absolute() and (
        own_workspace.resolve() == here
        or (own_workspace in here.parents and (own_workspace / ".git").exists())
    ):
        return own_workspace
    raise InvalidInputError(
        f"Run this in {workspace}, or name the folder to change with --workspace."
    )
