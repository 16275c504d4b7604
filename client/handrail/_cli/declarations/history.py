"""Declares the commands that take over, replay, fork, rewind, search and archive conversations."""

from typing import Annotated

import typer
from typer import Argument, Option

from handrail._cli import options as o
from handrail._cli.options import Id, Json, do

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
    """Stop the agent, and work in its shell yourself."""
    do("takeover.takeover", **locals())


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
    """Show a run again, from the log alone."""
    do("replay_and_fork.replay", **locals())


@app.command()
def fork(
    id: Id,
    message: Annotated[str | None, Argument(help="Say this, and set the fork going.")] = None,
    at: Annotated[str | None, Option(metavar="POINT", help=f"{o.POINT} By default, now.")] = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    reasoning_effort: o.ReasoningEffort = None,
    confirm: o.Confirm = None,
    mode: o.Mode = None,
    json: Json = False,
) -> None:
    """Make a new conversation with the history and a copy of the files of an earlier point."""
    do("replay_and_fork.fork", **locals())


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
    """Put a conversation back, and undo its changes to the files. Your own changes stay."""
    do("rewind.rewind", **locals())


@app.command()
def search(
    words: Annotated[list[str], Argument(help="Each must begin a word of the event.")],
    limit: Annotated[int, Option(min=1, max=250, help="How many to show.")] = 20,
    json: Json = False,
) -> None:
    """Find messages, commands and results, in all conversations."""
    do("search_and_cost.search", **locals())


@app.command()
def cost(
    id: Annotated[str | None, Argument(help="Only this conversation, and its sub-agents.")] = None,
    since: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The first day.")] = None,
    json: Json = False,
) -> None:
    """Add up tokens and dollars, by tenant, model and day."""
    do("search_and_cost.cost", **locals())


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
    """Check a log against its signed heads, and name the first event that differs."""
    do("archive.verify", **locals())


@app.command()
def heads() -> None:
    """Print each signed head as it is made, for `verify --heads`."""
    do("archive.heads")


@app.command()
def export(
    id: Id,
    file: Annotated[str | None, Argument(help="By default ID.handrail.zip. - is stdout.")] = None,
) -> None:
    """Write a conversation and its artifacts to one file."""
    do("archive.export", **locals())


@app.command("import")
def import_(
    file: Annotated[str, Argument(help="What `export` wrote. - is stdin.")], json: Json = False
) -> None:
    """Make a conversation of an export, with this installation's settings."""
    do("archive.import_", **locals())


@app.command()
def delete(
    id: Id,
    reason: Annotated[str, Option(help="For the record that is left.")] = "",
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a conversation and its sub-agents for good. Its forks stay whole."""
    do("archive.delete", **locals())
