"""Declares the commands that take over, replay, fork, rewind, search and archive conversations."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from handrail._cli import options as o
from handrail._cli.options import Id, Json, run_and_exit
from handrail._cli.setting_flags import with_setting_flags

app = typer.Typer()


@app.command()
def takeover(
    id: Id,
    interrupt: Annotated[
        bool, Option("--interrupt", help="End a running command, and do not wait for it.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Even from somebody else.")] = False,
    by: Annotated[str | None, Option("--as", metavar="NAME", help="Your name on the log.")] = None,
    json: Json = False,
) -> None:
    """Stop the agent, and work in its shell yourself.

    \f
    See docs/guides/rewind-fork-and-replay.md#take-over.
    """
    from handrail._cli.commands import takeover as takeover_commands

    run_and_exit(
        takeover_commands.takeover, id=id, interrupt=interrupt, force=force, by=by, json=json
    )


@app.command()
def replay(
    id: Id,
    to: Annotated[str | None, Option(metavar="POINT", help=f"Only up to there: {o.POINT}")] = None,
    request: Annotated[
        int | None, Option(metavar="STEP", help="Print what the model was asked at that step.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Rebuild every request, and compare it with its digest.")
    ] = False,
    execute: Annotated[
        bool, Option("--execute", help="Run the actions again, on a copy of the first files.")
    ] = False,
    json: Json = False,
) -> None:
    """Show a run again, from the log alone.

    \f
    See docs/guides/rewind-fork-and-replay.md#replay.
    """
    from handrail._cli.commands import replay_and_fork

    run_and_exit(
        replay_and_fork.replay,
        id=id,
        to=to,
        request=request,
        check=check,
        execute=execute,
        json=json,
    )


@app.command()
@with_setting_flags(only=["model", "base_url", "reasoning_effort", "confirm", "mode"])
def fork(
    id: Id,
    message: Annotated[str | None, Argument(help="Say this, and set the fork going.")] = None,
    at: Annotated[str | None, Option(metavar="POINT", help=f"{o.POINT} By default, now.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Make a new conversation with the history and a copy of the files of an earlier point.

    \f
    See docs/guides/rewind-fork-and-replay.md#fork.
    """
    from handrail._cli.commands import replay_and_fork

    run_and_exit(replay_and_fork.fork, id=id, message=message, at=at, json=json, **flags)


@app.command()
def rewind(
    id: Id,
    at: Annotated[str, Option("--at", "--to", metavar="POINT", help=o.POINT)],
    keep_files: Annotated[bool, Option("--keep-files", help="Only the conversation.")] = False,
    preview: Annotated[bool, Option("--preview", help="Only say what it would do.")] = False,
    unattributed: Annotated[
        str | None, Option(metavar="keep|revert", help="For changes whose author is not known.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="PATH", help="Leave this file or folder as it is.")
    ] = None,
    json: Json = False,
) -> None:
    """Put a conversation back, and undo its changes to the files. Your own changes stay.

    `--keep` and `--unattributed` say what to do with files that would otherwise make the rewind
    refuse.

    \f
    See docs/guides/rewind-fork-and-replay.md#rewind.
    """
    from handrail._cli.commands import rewind as rewind_commands

    run_and_exit(
        rewind_commands.rewind,
        id=id,
        at=at,
        keep_files=keep_files,
        preview=preview,
        unattributed=unattributed,
        keep=keep,
        json=json,
    )


@app.command()
def search(
    words: Annotated[list[str], Argument(help="Each must begin a word of the event.")],
    limit: Annotated[int, Option(min=1, max=250, help="How many to show.")] = 20,
    json: Json = False,
) -> None:
    """Find messages, commands and results, in all conversations.

    \f
    See docs/guides/observe-search-and-track-cost.md#search-and-cost.
    """
    from handrail._cli.commands import search_and_cost

    run_and_exit(search_and_cost.search, words=words, limit=limit, json=json)


@app.command()
def cost(
    id: Annotated[str | None, Argument(help="Only this conversation, and its sub-agents.")] = None,
    since: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The first day.")] = None,
    json: Json = False,
) -> None:
    """Add up tokens and dollars, by tenant, model and day."""
    from handrail._cli.commands import search_and_cost

    run_and_exit(search_and_cost.cost, id=id, since=since, json=json)


@app.command()
def verify(
    what: Annotated[str, Argument(metavar="ID|FILE", help="A conversation, or an export.")],
    heads: Annotated[
        str | None, Option(metavar="FILE", help="What `handrail heads` printed, kept elsewhere.")
    ] = None,
    key: Annotated[
        list[str] | None, Option(metavar="PUBLIC", help="Trust this signer, and no other.")
    ] = None,
    json: Json = False,
) -> None:
    """Check a log against its signed heads, and name the first event that differs.

    \f
    See docs/guides/export-verify-and-delete.md#check-that-a-log-is-unchanged.
    """
    from handrail._cli.commands import archive

    run_and_exit(archive.verify, what=what, heads=heads, key=key, json=json)


@app.command()
def heads() -> None:
    """Print each signed head as it is made, for `verify --heads`."""
    from handrail._cli.commands import archive

    run_and_exit(archive.heads)


@app.command()
def export(
    id: Id,
    file: Annotated[str | None, Argument(help="By default ID.handrail.zip. - is stdout.")] = None,
) -> None:
    """Write a conversation and its artifacts to one file.

    \f
    See docs/guides/export-verify-and-delete.md#export-and-import.
    """
    from handrail._cli.commands import archive

    run_and_exit(archive.export, id=id, file=file)


@app.command("import")
def import_(
    file: Annotated[str, Argument(help="What `export` wrote. - is stdin.")], json: Json = False
) -> None:
    """Create a conversation from an export, with this installation's settings."""
    from handrail._cli.commands import archive

    run_and_exit(archive.import_, file=file, json=json)


@app.command()
def delete(
    id: Id,
    reason: Annotated[str, Option(help="For the record that is left.")] = "",
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a conversation and its sub-agents permanently.

    Its forks stay whole. The command asks first, unless you pass `--yes`.

    \f
    See docs/guides/export-verify-and-delete.md#deleting-and-retention.
    """
    from handrail._cli.commands import archive

    run_and_exit(archive.delete, id=id, reason=reason, yes=yes)
